#include "compute_service/model/families/gemma.h"

namespace lockstep::compute {

ModelSpec ReadGemmaSettings(ConfigReader& config) {
  const bool has_bias = config.Flag("attention_bias");
  ModelSpec spec = ReadDecoderSettings(config, {.context_token_count = 131072,
                                                .head_size = 256,
                                                .rope = std::nullopt,
                                                .layer = {.qkv_bias = has_bias,
                                                          .attention_output_bias = has_bias,
                                                          .head_norms = true,
                                                          .gate = {.is_gelu = true},
                                                          .output_norms = true}});
  spec.embedding_scale = std::sqrt(static_cast<float>(spec.hidden_size));
  spec.logit_cap = static_cast<float>(config.Positive("final_logit_softcapping", 0));
  if (!config["attn_logit_softcapping"].is_null()) config.Refuse("attn_logit_softcapping", "null");
  // With "vision", only the tokens of an image see those after them.
  if (const json::value& both_ways = config["use_bidirectional_attention"];
      both_ways == true || both_ways == "all") {
    config.Refuse("use_bidirectional_attention", "off for text");
  }
  const int period = config.Count("sliding_window_pattern", kMaxLayerCount, 6);
  ReadSlidingWindows(config, [&](int index) { return (index + 1) % period != 0; }, spec);
  return spec;
}

// Gemma 3 was published with the settings of the full layers at the top level.
void ReadGemmaRope(ConfigReader& config, int context_token_count, LayerSpec& layer) {
  const bool slides = layer.window_token_count > 0;
  const double theta =
      slides ? config.Positive("rope_local_base_freq", 1e4) : config.Positive("rope_theta", 1e6);
  const ConfigReader fields = !slides && config["rope_scaling"].is_object()
                                  ? config.Within("rope_scaling")
                                  : config.Within("rope_parameters")
                                        .Within(slides ? "sliding_attention" : "full_attention");
  ReadRopeFields(config, fields, context_token_count, PartialRope::kRefused, theta, layer);
}

void TakeGemmaAttentionAndNorms(const LayerReader& layer) {
  layer.stored.attention_norm = layer.TakeNorm("input_layernorm");
  layer.TakeAttention();
  layer.stored.attention_output_norm = layer.TakeNorm("post_attention_layernorm");
  layer.stored.mlp_norm = layer.TakeNorm("pre_feedforward_layernorm");
  layer.stored.mlp_output_norm = layer.TakeNorm("post_feedforward_layernorm");
}

void CompleteGemmaConfig(GgufSettings& gguf, json::object& config) {
  config["rope_local_base_freq"] = gguf["rope.freq_base_swa"];
  config["sliding_window"] = gguf["attention.sliding_window"];
  if (const json::value cap = gguf["final_logit_softcapping"]; cap != 0.0)
    config["final_logit_softcapping"] = cap;
  const json::value pattern = gguf["attention.sliding_window_pattern"];
  if (!pattern.is_array()) config["sliding_window_pattern"] = pattern;
  json::array types;
  for (const json::value& slides : ItemsOf(pattern))
    types.emplace_back(slides == true ? "sliding_attention" : "full_attention");
  config["layer_types"] = std::move(types);
}

GgufDialect GemmaDialect(std::string_view architecture,
                         void (*complete_config)(GgufSettings& gguf, json::object& config)) {
  return {.architecture = architecture,
          .tensor_names = {{"post_attention_layernorm", "post_attention_norm"},
                           {"pre_feedforward_layernorm", "ffn_norm"},
                           {"post_feedforward_layernorm", "post_ffw_norm"}},
          .complete_config = complete_config};
}

}  // namespace lockstep::compute
