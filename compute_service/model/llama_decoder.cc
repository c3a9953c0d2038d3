#include "compute_service/model/llama_decoder.h"

#include <algorithm>
#include <limits>

#include "compute_service/model/rope_settings.h"

namespace lockstep::compute {
namespace {

constexpr int kMaxHeadCount = 1024;

void ReadHeads(ConfigReader& config, int usual_head_size, LayerSpec& layer) {
  layer.kv_head_count = config.Count("num_key_value_heads", kMaxHeadCount, layer.query_head_count);
  if (layer.query_head_count % layer.kv_head_count != 0) {
    config.Refuse("num_key_value_heads", fmt::format("a divisor of {}", layer.query_head_count));
  }
  layer.head_size = config.Count("head_dim", kMaxHeadSize, usual_head_size);
  if (layer.head_size == 0 || layer.head_size % 2 != 0 || layer.head_size > kMaxHeadSize) {
    config.Fail(InvalidArgument("a head has {} elements, but must have an even number from 2 to {}",
                                layer.head_size, kMaxHeadSize));
  }
}

// GGUF stores the experts of every family alike. Newer files join the gate and up projections.
void ReadGgufExperts(const ModelSpec& spec, const LayerSpec& layer, const std::string& prefix,
                     TensorReader& reader, StoredLayer& stored) {
  const int count = spec.routing.expert_count;
  const bool biased = reader.Has(prefix + "router.bias");
  stored.router = reader.TakeLinear({{prefix + "router", count}}, spec.hidden_size, biased);
  stored.gate_up =
      reader.Has(prefix + "gate_up_exps.weight")
          ? reader.TakeExpertStacks({prefix + "gate_up_exps"},
                                    {2 * layer.mlp_size, spec.hidden_size, count}, biased)
          : reader.TakeExpertStacks({prefix + "gate_exps", prefix + "up_exps"},
                                    {layer.mlp_size, spec.hidden_size, count}, biased);
  stored.down = reader.TakeExpertStacks({prefix + "down_exps"},
                                        {spec.hidden_size, layer.mlp_size, count}, biased);
}

StoredLayer ReadLayerTensors(const ModelSpec& spec, int index, TensorReader& reader,
                             ExpertReader read_experts) {
  const LayerSpec& layer = spec.layers[index];
  const std::string prefix = fmt::format("model.layers.{}.", index);
  const std::string attention = prefix + "self_attn.";
  const std::string mlp = prefix + "mlp.";
  StoredLayer stored = {
      .attention_norm = reader.Take(prefix + "input_layernorm.weight", {spec.hidden_size}),
      .qkv = reader.TakeLinear({{attention + "q_proj", layer.query_size()},
                                {attention + "k_proj", layer.kv_size()},
                                {attention + "v_proj", layer.kv_size()}},
                               spec.hidden_size, layer.qkv_bias),
      .attention_output = reader.TakeLinear({{attention + "o_proj", spec.hidden_size}},
                                            layer.query_size(), layer.attention_output_bias),
      .mlp_norm = reader.Take(prefix + "post_attention_layernorm.weight", {spec.hidden_size})};
  if (layer.has_experts && read_experts != nullptr) {
    (reader.is_gguf() ? ReadGgufExperts : read_experts)(spec, layer, mlp, reader, stored);
  } else {
    stored.gate_up =
        reader.TakeLinear({{mlp + "gate_proj", layer.mlp_size}, {mlp + "up_proj", layer.mlp_size}},
                          spec.hidden_size, layer.mlp_bias);
    stored.down =
        reader.TakeLinear({{mlp + "down_proj", spec.hidden_size}}, layer.mlp_size, layer.mlp_bias);
  }
  if (layer.sinks) stored.sinks = reader.Take(attention + "sinks", {layer.query_head_count});
  if (layer.head_norms) {
    stored.query_norm = reader.Take(attention + "q_norm.weight", {layer.head_size});
    stored.key_norm = reader.Take(attention + "k_norm.weight", {layer.head_size});
  }
  return stored;
}

}  // namespace

ModelSpec ReadDecoderSettings(ConfigReader& config, const DecoderDefaults& defaults) {
  ModelSpec spec = {.token_count = config.Count("vocab_size", kMaxTensorWidth),
                    .hidden_size = config.Count("hidden_size", kMaxTensorWidth)};
  LayerSpec layer = defaults.layer;
  layer.mlp_size = config.Count("intermediate_size", kMaxTensorWidth);
  layer.query_head_count = config.Count("num_attention_heads", kMaxHeadCount);
  spec.context_token_count =
      config.Count("max_position_embeddings", kMaxContextTokenCount, defaults.context_token_count);
  spec.norm_epsilon = static_cast<float>(config.Positive("rms_norm_eps", 1e-6));
  spec.tied_head = config.Flag("tie_word_embeddings");
  const int layer_count = config.Count("num_hidden_layers", kMaxLayerCount);
  ReadHeads(config, defaults.head_size.value_or(spec.hidden_size / layer.query_head_count), layer);
  if (const json::value& act = config["hidden_act"];
      !layer.gate.clamp && !act.is_null() && act != "silu" && act != "swish") {
    config.Refuse("hidden_act", "silu");
  }

  layer.rope = ReadRope(config, spec.context_token_count);
  if (layer.rope.theta <= 1) config.Fail(InvalidArgument("\"rope_theta\" must be more than 1"));
  if (layer.rope.scaling == RopeSpec::Scaling::kYarn) {
    // Qwen's configurations leave max_position_embeddings at the length before scaling.
    spec.context_token_count = static_cast<int>(
        std::clamp<double>(layer.rope.factor * layer.rope.original_context_token_count,
                           spec.context_token_count, kMaxContextTokenCount));
  }
  spec.layers.assign(layer_count, layer);
  return spec;
}

void ReadSlidingWindows(ConfigReader& config, absl::FunctionRef<bool(int)> has_window,
                        ModelSpec& spec) {
  // For this setting alone, null differs from absent: it means no window.
  const int window = config.Count("sliding_window", std::numeric_limits<int>::max(),
                                  config.Contains("sliding_window") ? 0 : 4096);
  const std::span<const json::value> types = ItemsOf(config["layer_types"]);
  for (int index = 0; index < spec.layer_count(); ++index) {
    const std::string_view type = types.size() == spec.layers.size() ? StringOf(types[index]) : "";
    if (!types.empty() && type != "sliding_attention" && type != "full_attention") {
      config.Refuse("layer_types", "full_attention or sliding_attention for each layer");
    }
    const bool slides = types.empty() ? has_window(index) : type == "sliding_attention";
    spec.layers[index].window_token_count = slides ? window : 0;
  }
}

void ReadQwenSlidingWindows(ConfigReader& config, ModelSpec& spec) {
  if (!config.Flag("use_sliding_window")) return;
  ReadSlidingWindows(
      config,
      [&](int index) { return index >= config.Count("max_window_layers", kMaxLayerCount, 28, 0); },
      spec);
}

RoutingSpec ReadRouting(ConfigReader& config, std::string_view count_key,
                        std::string_view other_count_key) {
  const bool has_other = config[count_key].is_null() && !config[other_count_key].is_null();
  const int count = config.Count(has_other ? other_count_key : count_key, kMaxExpertCount);
  return {.expert_count = count, .chosen_count = config.Count("num_experts_per_tok", count)};
}

void ReadDecoderTensors(TensorReader& reader, Checkpoint& checkpoint, ExpertReader read_experts) {
  const ModelSpec& spec = checkpoint.spec;
  const MatrixShape table = {spec.token_count, spec.hidden_size};
  // Of two tied tables, some writers save the head alone.
  const bool has_head_alone =
      spec.tied_head && !reader.Has("model.embed_tokens.weight") && reader.Has("lm_head.weight");
  checkpoint.embedding =
      reader.TakeTable(has_head_alone ? "lm_head.weight" : "model.embed_tokens.weight", table);
  for (int index = 0; index < spec.layer_count(); ++index) {
    checkpoint.layers.push_back(ReadLayerTensors(spec, index, reader, read_experts));
  }
  checkpoint.final_norm = reader.Take("model.norm.weight", {spec.hidden_size});
  // As in transformers, a head that was saved is used even if the configuration ties it.
  if (!spec.tied_head || reader.Has("lm_head.weight")) {
    checkpoint.head = reader.TakeTable("lm_head.weight", table);
  }
}

}  // namespace lockstep::compute
