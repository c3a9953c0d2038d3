// LFM2 and LFM2.5. Most layers have a short gated convolution in place of attention. The models
// with experts route by a sigmoid, with a bias that only affects which experts are chosen.

#include <algorithm>

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

constexpr std::string_view kLfm2Defaults =
    R"({"rope_theta": 1e6, "tie_word_embeddings": true, "intermediate_size": 12288})";

ModelSpec ReadLfm2Layers(ConfigReader& config) {
  ModelSpec spec =
      ReadDecoderSettings(config, {.context_token_count = 128000, .layer = {.head_norms = true}});
  spec.norm_epsilon = static_cast<float>(config.Positive("norm_eps", 1e-5));
  spec.tied_head = config.Flag("tie_embedding", spec.tied_head);
  const json::value& attending = config["full_attn_idxs"];
  const std::vector<bool> convolves =
      ReadLayerTypes(config, spec.layer_count(), "conv", [&](int index) {
        return attending.is_array() && std::ranges::count(ItemsOf(attending), index) == 0;
      });
  for (int index = 0; index < spec.layer_count(); ++index) {
    if (!convolves[index]) continue;
    LayerSpec& layer = spec.layers[index];
    layer.MakeRecurrent({.channel_count = spec.hidden_size,
                         .tap_count = config.Count("conv_L_cache", kMaxTapCount, 3)});
    layer.qkv_bias = layer.attention_output_bias = config.Flag("conv_bias");
  }
  return spec;
}

ModelSpec ReadLfm2Settings(ConfigReader& config) {
  ModelSpec spec = ReadLfm2Layers(config);
  int size = config.Count("block_ff_dim", kMaxTensorWidth, spec.layers[0].mlp_size);
  if (config.Flag("block_auto_adjust_ff_dim", true)) {
    size = 2 * size / 3;
    constexpr std::string_view kFactor = "block_ffn_dim_multiplier";
    if (!config.Contains(kFactor) || !config[kFactor].is_null()) {
      const double scaled = std::min<double>(config.Positive(kFactor, 1) * size, kMaxTensorWidth);
      size = RoundUp(static_cast<int>(scaled),
                     config.Count("block_multiple_of", kMaxTensorWidth, 256));
    }
  }
  for (LayerSpec& layer : spec.layers) layer.mlp_size = std::max(1, size);
  return spec;
}

ModelSpec ReadLfm2ExpertSettings(ConfigReader& config) {
  ModelSpec spec = ReadLfm2Layers(config);
  spec.routing = ReadRouting(config, "num_experts", "num_local_experts");
  spec.routing.weighting = RoutingSpec::Weighting::kSigmoid;
  spec.routed_scale = static_cast<float>(config.Positive("routed_scaling_factor", 1));
  if (!config.Flag("norm_topk_prob", true)) config.Refuse("norm_topk_prob", "true");
  for (int index = config.Count("num_dense_layers", kMaxLayerCount, 2, 0);
       index < spec.layer_count(); ++index) {
    spec.layers[index].has_experts = true;
    spec.layers[index].mlp_size = config.Count("moe_intermediate_size", kMaxTensorWidth);
  }
  return spec;
}

void TakeLfm2Layer(const LayerReader& layer) {
  const int width = layer.model.hidden_size;
  StoredLayer& stored = layer.stored;
  stored.attention_norm = layer.TakeNorm("operator_norm");
  stored.mlp_norm = layer.TakeNorm("ffn_norm");
  if (const std::optional<RecurrentSpec>& spec = layer.spec.recurrence) {
    const bool biased = layer.spec.qkv_bias;
    stored.qkv = layer.TakeLinear({{"conv.in_proj", 3 * width}}, width, biased);
    stored.attention_output = layer.TakeLinear({{"conv.out_proj", width}}, width, biased);
    stored.recurrence = {.taps = layer.Take("conv.conv.weight", {width, 1, spec->tap_count})};
    if (biased) stored.recurrence->bias = layer.Take("conv.conv.bias", {width});
  } else {
    layer.TakeAttention({"out_proj", "q_layernorm", "k_layernorm"});
  }
  constexpr MlpNames kNames = {"w1", "w3", "w2"};
  if (!layer.spec.has_experts) return layer.TakeMlp("feed_forward.", kNames);
  layer.TakeExperts("feed_forward.", "feed_forward.gate", kNames);
  if (constexpr std::string_view kBias = "feed_forward.expert_bias"; layer.Has(kBias)) {
    stored.expert_biases = layer.Take(kBias, {layer.model.routing.expert_count});
  }
}

void ReadLfm2Tensors(TensorReader& reader, Checkpoint& checkpoint) {
  ReadDecoderTensors(reader, checkpoint, TakeLfm2Layer, "model.embedding_norm");
}

// A layer without KV heads is a convolution.
void CompleteLfm2Config(GgufSettings& gguf, json::object& config) {
  const json::value counts = gguf["attention.head_count_kv"];
  json::array types;
  for (const json::value& count : ItemsOf(counts)) {
    types.emplace_back(count == 0 ? "conv" : "full_attention");
    if (count != 0) config["num_key_value_heads"] = count;
  }
  config["layer_types"] = std::move(types);
  config["norm_eps"] = gguf["attention.layer_norm_rms_epsilon"];
  config["conv_L_cache"] = gguf["shortconv.l_cache"];
  config["conv_bias"] = gguf.HasTensor("blk.0.shortconv.conv.bias");
  config["num_dense_layers"] = gguf["leading_dense_block_count"];
  config["routed_scaling_factor"] = gguf["expert_weights_scale"];
  config["block_auto_adjust_ff_dim"] = false;
}

GgufDialect Lfm2Dialect(std::string_view architecture) {
  return {.architecture = architecture,
          .tensor_names = {{"model.embedding_norm", "token_embd_norm"},
                           {"operator_norm", "attn_norm"},
                           {"conv.in_proj", "shortconv.in_proj"},
                           {"conv.conv", "shortconv.conv"},
                           {"conv.out_proj", "shortconv.out_proj"},
                           {"self_attn.out_proj", "attn_output"},
                           {"self_attn.q_layernorm", "attn_q_norm"},
                           {"self_attn.k_layernorm", "attn_k_norm"},
                           {"feed_forward.w1", "ffn_gate"},
                           {"feed_forward.w3", "ffn_up"},
                           {"feed_forward.w2", "ffn_down"},
                           {"feed_forward.expert_bias", "exp_probs_b.bias"}},
          .complete_config = CompleteLfm2Config};
}

}  // namespace

std::vector<ModelFamily> Lfm2Families() {
  return {{.model_type = "lfm2",
           .architecture = "Lfm2ForCausalLM",
           .multimodal_type = "lfm2_vl",
           .defaults = kLfm2Defaults,
           .read_settings = ReadLfm2Settings,
           .read_tensors = ReadLfm2Tensors,
           .gguf = Lfm2Dialect("lfm2")},
          {.model_type = "lfm2_moe",
           .architecture = "Lfm2MoeForCausalLM",
           .defaults = kLfm2Defaults,
           .read_settings = ReadLfm2ExpertSettings,
           .read_tensors = ReadLfm2Tensors,
           .gguf = Lfm2Dialect("lfm2moe")}};
}

}  // namespace lockstep::compute
