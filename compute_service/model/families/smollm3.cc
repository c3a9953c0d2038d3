// SmolLM3: Llama without a rope in every fourth layer.

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

ModelSpec ReadSmolLm3Settings(ConfigReader& config) {
  const bool has_bias = config.Flag("attention_bias");
  ModelSpec spec = ReadDecoderSettings(config, {.layer = {.qkv_bias = has_bias,
                                                          .attention_output_bias = has_bias,
                                                          .mlp_bias = config.Flag("mlp_bias")}});
  // Despite its name, this list has a 1 for each layer with a rope.
  const std::span<const json::value> ropes = ItemsOf(config["no_rope_layers"]);
  if (!ropes.empty() && ropes.size() < spec.layers.size())
    config.Refuse("no_rope_layers", "a 0 or 1 for each layer");
  const int interval = config.Count("no_rope_layer_interval", kMaxLayerCount, 4);
  const auto lacks_rope = [&](int index) {
    return index < std::ssize(ropes) ? ropes[index] == 0 || ropes[index] == false
                                     : (index + 1) % interval == 0;
  };
  for (int index = 0; index < spec.layer_count(); ++index) {
    if (lacks_rope(index)) spec.layers[index].unrotated_size = spec.layers[index].head_size;
  }
  const bool has_windows = config.Flag("use_sliding_window");
  ReadSlidingWindows(config, [&](int index) { return has_windows && lacks_rope(index); }, spec);
  return spec;
}

void CompleteSmolLm3Config(GgufSettings& gguf, json::object& config) {
  config["no_rope_layers"] = gguf["attention.rope_pattern"];
}

}  // namespace

std::vector<ModelFamily> Smollm3Families() {
  return {
      {.model_type = "smollm3",
       .architecture = "SmolLM3ForCausalLM",
       .defaults = R"({"rope_theta": 2e6, "tie_word_embeddings": true, "sliding_window": null})",
       .read_settings = ReadSmolLm3Settings,
       .read_tensors = ReadTensorsWith<TakeLlamaLayer>,
       .gguf = {.architecture = "smollm3",
                .interleaves_heads = true,
                .complete_config = CompleteSmolLm3Config}}};
}

}  // namespace lockstep::compute
