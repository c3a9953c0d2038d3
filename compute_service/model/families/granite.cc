// Granite's dense models: Llama with constant factors on the embedding, the attention scores, each
// block's output and the logits. Granite 4.0 is published under the architecture of its hybrid
// models, even where it has neither Mamba-2 layers nor experts.

#include <algorithm>

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

ModelSpec ReadGraniteSettings(ConfigReader& config) {
  // A GGUF file has these in FP32.
  const auto factor = [&](std::string_view key) {
    return static_cast<float>(config.Positive(key, 1));
  };
  const bool has_bias = config.Flag("attention_bias");
  ModelSpec spec =
      ReadDecoderSettings(config, {.context_token_count = 2048,
                                   .layer = {.score_scale = factor("attention_multiplier"),
                                             .qkv_bias = has_bias,
                                             .attention_output_bias = has_bias,
                                             .mlp_bias = config.Flag("mlp_bias")}});
  spec.embedding_scale = factor("embedding_multiplier");
  spec.residual_scale = factor("residual_multiplier");
  spec.logit_scale = 1 / factor("logits_scaling");
  for (LayerSpec& layer : spec.layers) {
    if (config["position_embedding_type"] != "rope") layer.unrotated_size = layer.head_size;
  }
  return spec;
}

ModelSpec ReadGraniteHybridSettings(ConfigReader& config) {
  const std::span<const json::value> types = ItemsOf(config["layer_types"]);
  const auto is_attention = [](const json::value& type) {
    return type == "attention" || type == "full_attention";
  };
  if (types.empty() || !std::ranges::all_of(types, is_attention)) {
    config.Fail(
        UnsupportedArchitecture("GraniteMoeHybridForCausalLM", "granitemoehybrid", kMambaLayers));
  } else if (config.Count("num_local_experts", kMaxExpertCount, 8, 0) > 0) {
    config.Fail(UnsupportedArchitecture("GraniteMoeHybridForCausalLM", "granitemoehybrid",
                                        "Granite's experts"));
  }
  ModelSpec spec = ReadGraniteSettings(config);
  for (LayerSpec& layer : spec.layers)
    layer.mlp_size = config.Count("shared_intermediate_size", kMaxTensorWidth, 1024);
  return spec;
}

void TakeGraniteHybridLayer(const LayerReader& layer) {
  layer.TakeLlamaNorms();
  layer.TakeAttention();
  layer.TakeMlp("shared_mlp.", {"input_linear", "", "output_linear"});
}

void CompleteGraniteConfig(GgufSettings& gguf, json::object& config) {
  config["attention_multiplier"] = gguf["attention.scale"];
  config["embedding_multiplier"] = gguf["embedding_scale"];
  config["residual_multiplier"] = gguf["residual_scale"];
  config["logits_scaling"] = gguf["logit_scale"];
  if (gguf["rope.scaling.finetuned"] == false) config["position_embedding_type"] = "nope";
  if (const json::value size = gguf["expert_shared_feed_forward_length"]; !size.is_null())
    config["intermediate_size"] = size;
}

}  // namespace

std::vector<ModelFamily> GraniteFamilies() {
  return {{.model_type = "granite",
           .architecture = "GraniteForCausalLM",
           .defaults = R"({"position_embedding_type": "rope"})",
           .read_settings = ReadGraniteSettings,
           .read_tensors = ReadTensorsWith<TakeLlamaLayer>,
           .gguf = {.architecture = "granite",
                    .interleaves_heads = true,
                    .complete_config = CompleteGraniteConfig}},
          {.model_type = "granitemoehybrid",
           .architecture = "GraniteMoeHybridForCausalLM",
           .read_settings = ReadGraniteHybridSettings,
           .read_tensors = ReadTensorsWith<TakeGraniteHybridLayer>}};
}

}  // namespace lockstep::compute
