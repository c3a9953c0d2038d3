// Qwen3.5 to 3.8, and Qwen3-Next. Three of every four layers are Gated DeltaNet. The others have
// attention with a gated output, and a rope on the first quarter of each head. The models with
// experts also have one that every token uses.

#include <algorithm>

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

constexpr std::string_view kQwen35Defaults = R"({
  "partial_rotary_factor": 0.25, "head_dim": 256, "intermediate_size": 12288, "norm_topk_prob": true})";

RecurrentSpec ReadDeltaSettings(ConfigReader& config) {
  RecurrentSpec spec = {
      .tap_count = config.Count("linear_conv_kernel_dim", kMaxTapCount, 4),
      .key_head_count = config.Count("linear_num_key_heads", kMaxHeadCount, 16),
      .value_head_count = config.Count("linear_num_value_heads", kMaxHeadCount, 32),
      .key_size = config.Count("linear_key_head_dim", kMaxDeltaHeadSize, 128),
      .value_size = config.Count("linear_value_head_dim", kMaxDeltaHeadSize, 128)};
  if (spec.value_head_count % spec.key_head_count != 0) {
    config.Refuse("linear_num_key_heads", fmt::format("a divisor of {}", spec.value_head_count));
  }
  spec.channel_count = spec.ValueChannel(spec.value_head_count);
  return spec;
}

ModelSpec ReadQwen35Settings(ConfigReader& config) {
  const bool has_bias = config.Flag("attention_bias");
  ModelSpec spec = ReadDecoderSettings(config, {.rope = PartialRope::kAllowed,
                                                .layer = {.qkv_bias = has_bias,
                                                          .attention_output_bias = has_bias,
                                                          .head_norms = true,
                                                          .output_gate = true}});
  const int interval = config.Count("full_attention_interval", kMaxLayerCount, 4);
  const std::vector<bool> recurs =
      ReadLayerTypes(config, spec.layer_count(), "linear_attention",
                     [&](int index) { return (index + 1) % interval != 0; });
  const RecurrentSpec delta = ReadDeltaSettings(config);
  for (int index = 0; index < spec.layer_count(); ++index) {
    if (recurs[index]) spec.layers[index].MakeRecurrent(delta);
  }
  return spec;
}

ModelSpec ReadQwen35ExpertSettings(ConfigReader& config) {
  ModelSpec spec = ReadQwen35Settings(config);
  ReadQwenExperts(config, spec);
  for (LayerSpec& layer : spec.layers) {
    if (!layer.has_experts) continue;
    layer.shared_mlp = SharedMlp::kGated;
    layer.shared_mlp_size = config.Count("shared_expert_intermediate_size", kMaxTensorWidth, 512);
  }
  return spec;
}

// The projections of β, α, the queries, keys and values, and the output's gate, in that order.
// Qwen3-Next fuses them, with the rows grouped by key head. GGUF files may fuse them in order.
std::vector<TensorReader::Projection> DeltaProjections(const LayerReader& layer,
                                                       const RecurrentSpec& spec) {
  const auto has = [&](std::string_view part) {
    return layer.Has(fmt::format("linear_attn.{}.weight", part));
  };
  const int group_size = spec.value_head_count / spec.key_head_count;
  const int values_size = group_size * spec.value_size;
  const int fused_size = spec.channel_count + spec.output_size();
  std::vector<TensorReader::Projection> parts;
  if (has("in_proj_ba")) {
    parts = {{"in_proj_ba", spec.gate_count(), {group_size, group_size}}};
  } else if (has("in_proj_b_and_a")) {
    parts = {{"in_proj_b_and_a", spec.gate_count()}};
  } else {
    parts = {{"in_proj_b", spec.value_head_count}, {"in_proj_a", spec.value_head_count}};
  }
  if (has("in_proj_qkvz")) {
    parts.push_back(
        {"in_proj_qkvz", fused_size, {spec.key_size, spec.key_size, values_size, values_size}});
  } else if (has("in_proj_qkv_and_z")) {
    parts.push_back({"in_proj_qkv_and_z", fused_size});
  } else {
    parts.insert(parts.end(),
                 {{"in_proj_qkv", spec.channel_count}, {"in_proj_z", spec.output_size()}});
  }
  for (TensorReader::Projection& part : parts) part.name.insert(0, "linear_attn.");
  return parts;
}

void TakeQwen35Layer(const LayerReader& layer) {
  const int width = layer.model.hidden_size;
  layer.TakeLlamaNorms();
  if (const std::optional<RecurrentSpec>& spec = layer.spec.recurrence) {
    layer.stored.qkv = layer.TakeLinear(DeltaProjections(layer, *spec), width);
    layer.stored.attention_output =
        layer.TakeLinear({{"linear_attn.out_proj", width}}, spec->output_size());
    layer.stored.recurrence = {
        .taps = layer.Take("linear_attn.conv1d.weight", {spec->channel_count, 1, spec->tap_count}),
        .decay_rates = layer.Take("linear_attn.A_log", {spec->value_head_count}),
        .has_rate_logs = !layer.tensors.is_gguf(),
        .time_biases = layer.Take("linear_attn.dt_bias", {spec->value_head_count}),
        .norm = layer.Take("linear_attn.norm.weight", {spec->value_size})};
  } else {
    layer.TakeAttention();
  }
  if (!layer.spec.has_experts) return layer.TakeMlp("mlp.");
  layer.TakeExperts("mlp.", "mlp.gate");
  StoredSharedMlp& shared = layer.TakeSharedMlp("mlp.shared_expert.");
  shared.gate = layer.TakeLinear({{"mlp.shared_expert_gate", 1}}, width);
}

void ReadQwen3NextTensors(TensorReader& reader, Checkpoint& checkpoint) {
  ReadDecoderTensors(reader, checkpoint, TakeQwen35Layer);
  checkpoint.norm_offset = reader.is_gguf() ? 0 : 1;
}

// llama.cpp's converter reorders Qwen3.5's value heads, and not Qwen3-Next's.
void ReadQwen35Tensors(TensorReader& reader, Checkpoint& checkpoint) {
  for (LayerSpec& layer : checkpoint.spec.layers) {
    if (layer.recurrence) layer.recurrence->cycles_key_heads = reader.is_gguf();
  }
  ReadQwen3NextTensors(reader, checkpoint);
}

void CompleteQwen35Config(GgufSettings& gguf, json::object& config) {
  gguf.CopyRotaryShare(config);
  config["linear_conv_kernel_dim"] = gguf["ssm.conv_kernel"];
  config["linear_key_head_dim"] = gguf["ssm.state_size"];
  config["linear_num_key_heads"] = gguf["ssm.group_count"];
  config["linear_num_value_heads"] = gguf["ssm.time_step_rank"];
  const int64_t head_count = IntegerOf(gguf["ssm.time_step_rank"]).value_or(0);
  config["linear_value_head_dim"] =
      IntegerOf(gguf["ssm.inner_size"]).value_or(0) / std::max<int64_t>(1, head_count);
  config["shared_expert_intermediate_size"] = gguf["expert_shared_feed_forward_length"];
  json::array types;
  json::array dense;
  for (int index = 0; index < gguf.layer_count(); ++index) {
    types.emplace_back(gguf.HasTensor(fmt::format("blk.{}.ssm_a", index)) ? "linear_attention"
                                                                          : "full_attention");
    if (gguf.HasTensor(fmt::format("blk.{}.ffn_down.weight", index))) dense.emplace_back(index);
  }
  config["layer_types"] = std::move(types);
  config["mlp_only_layers"] = std::move(dense);
}

GgufDialect Qwen35Dialect(std::string_view architecture) {
  return {.architecture = architecture,
          .tensor_names = {{"post_attention_layernorm", "post_attention_norm"},
                           {"linear_attn.in_proj_b", "ssm_beta"},
                           {"linear_attn.in_proj_a", "ssm_alpha"},
                           {"linear_attn.in_proj_ba", "ssm_ba"},
                           {"linear_attn.in_proj_b_and_a", "ssm_beta_alpha"},
                           {"linear_attn.in_proj_qkv", "attn_qkv"},
                           {"linear_attn.in_proj_z", "attn_gate"},
                           {"linear_attn.in_proj_qkvz", "ssm_in"},
                           {"linear_attn.in_proj_qkv_and_z", "attn_qkv_gate"},
                           {"linear_attn.conv1d", "ssm_conv1d"},
                           {"linear_attn.A_log", "ssm_a"},
                           {"linear_attn.dt_bias", "ssm_dt.bias"},
                           {"linear_attn.norm", "ssm_norm"},
                           {"linear_attn.out_proj", "ssm_out"},
                           {"mlp.shared_expert.gate_proj", "ffn_gate_shexp"},
                           {"mlp.shared_expert.up_proj", "ffn_up_shexp"},
                           {"mlp.shared_expert.down_proj", "ffn_down_shexp"},
                           {"mlp.shared_expert_gate", "ffn_gate_inp_shexp"}},
          .complete_config = CompleteQwen35Config};
}

}  // namespace

std::vector<ModelFamily> Qwen35Families() {
  return {{.model_type = "qwen3_5_text",
           .architecture = "Qwen3_5ForCausalLM",
           .multimodal_type = "qwen3_5",
           .defaults = kQwen35Defaults,
           .read_settings = ReadQwen35Settings,
           .read_tensors = ReadQwen35Tensors,
           .take_prediction_layer = TakeQwen35Layer,
           .gguf = Qwen35Dialect("qwen35")},
          {.model_type = "qwen3_5_moe_text",
           .architecture = "Qwen3_5MoeForCausalLM",
           .multimodal_type = "qwen3_5_moe",
           .defaults = kQwen35Defaults,
           .read_settings = ReadQwen35ExpertSettings,
           .read_tensors = ReadQwen35Tensors,
           .take_prediction_layer = TakeQwen35Layer,
           .gguf = Qwen35Dialect("qwen35moe")},
          {.model_type = "qwen3_next",
           .architecture = "Qwen3NextForCausalLM",
           .defaults = kQwen35Defaults,
           .read_settings = ReadQwen35ExpertSettings,
           .read_tensors = ReadQwen3NextTensors,
           .take_prediction_layer = TakeQwen35Layer,
           .gguf = Qwen35Dialect("qwen3next")}};
}

}  // namespace lockstep::compute
