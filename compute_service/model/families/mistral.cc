// Mistral: Llama without biases, and perhaps with a sliding window in every layer. Mixtral adds
// experts. In Ministral 3, the queries grow with the position.

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

constexpr std::string_view kMinistralDefaults = R"({
  "rms_norm_eps": 1e-5, "sliding_window": null, "head_dim": 128, "rope_theta": 1e6})";

ModelSpec ReadMistralSettings(ConfigReader& config) {
  ModelSpec spec = ReadDecoderSettings(config, {.context_token_count = 131072});
  ReadSlidingWindows(config, [](int) { return true; }, spec);
  return spec;
}

ModelSpec ReadMinistralSettings(ConfigReader& config) {
  ModelSpec spec = ReadMistralSettings(config);
  ConfigReader rope =
      config.Within(config["rope_scaling"].is_object() ? "rope_scaling" : "rope_parameters");
  constexpr std::string_view kGrowth = "llama_4_scaling_beta";
  if (rope[kGrowth].is_null() || rope[kGrowth] == 0 || rope[kGrowth] == 0.0) return spec;
  for (LayerSpec& layer : spec.layers) {
    layer.rope.query_growth = static_cast<float>(rope.Positive(kGrowth));
    layer.rope.original_context_token_count =
        rope.Count("original_max_position_embeddings", kMaxContextTokenCount);
  }
  return spec;
}

void CompleteMinistralConfig(GgufSettings& gguf, json::object& config) {
  json::value* rope = config.if_contains("rope_scaling");
  if (rope == nullptr) return;
  rope->as_object().insert({{"llama_4_scaling_beta", gguf["attention.temperature_scale"]},
                            {"mscale", 1},
                            {"mscale_all_dim", gguf["rope.scaling.yarn_log_multiplier"]}});
}

ModelSpec ReadMixtralSettings(ConfigReader& config) {
  ModelSpec spec = ReadMistralSettings(config);
  spec.routing = ReadRouting(config, "num_local_experts", "num_experts");
  for (LayerSpec& layer : spec.layers) layer.has_experts = true;
  return spec;
}

// transformers can also save it under Qwen's names.
void TakeMixtralLayer(const LayerReader& layer) {
  if (!layer.Has("block_sparse_moe.gate.weight")) return TakeLlamaLayer(layer);
  layer.TakeLlamaNorms();
  layer.TakeAttention();
  layer.TakeExperts("block_sparse_moe.", "block_sparse_moe.gate", {"w1", "w3", "w2"});
}

}  // namespace

std::vector<ModelFamily> MistralFamilies() {
  return {{.model_type = "mistral",
           .architecture = "MistralForCausalLM",
           .multimodal_type = "mistral3",
           .list_position = 2,
           .read_settings = ReadMistralSettings,
           .read_tensors = ReadTensorsWith<TakeLlamaLayer>},
          {.model_type = "ministral3",
           .architecture = "Ministral3ForCausalLM",
           .multimodal_type = "mistral3",
           .defaults = kMinistralDefaults,
           .read_settings = ReadMinistralSettings,
           .read_tensors = ReadTensorsWith<TakeLlamaLayer>,
           .gguf = {.architecture = "mistral3",
                    .interleaves_heads = true,
                    .complete_config = CompleteMinistralConfig}},
          {.model_type = "mixtral",
           .architecture = "MixtralForCausalLM",
           .defaults = R"({"rms_norm_eps": 1e-5, "sliding_window": null, "rope_theta": 1e6})",
           .read_settings = ReadMixtralSettings,
           .read_tensors = ReadTensorsWith<TakeMixtralLayer>,
           .gguf = {.architecture = "llama", .needs_experts = true, .interleaves_heads = true}}};
}

}  // namespace lockstep::compute
