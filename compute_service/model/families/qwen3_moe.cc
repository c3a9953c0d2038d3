// Qwen3's mixtures of experts. Some of the layers may be dense.

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

ModelSpec ReadQwen3MoeSettings(ConfigReader& config) {
  const bool has_bias = config.Flag("attention_bias");
  ModelSpec spec = ReadDecoderSettings(
      config,
      {.layer = {.qkv_bias = has_bias, .attention_output_bias = has_bias, .head_norms = true}});
  if (config.Flag("use_sliding_window")) ReadSlidingWindows(config, [](int) { return true; }, spec);
  ReadQwenExperts(config, spec);
  return spec;
}

}  // namespace

std::vector<ModelFamily> Qwen3MoeFamilies() {
  return {{.model_type = "qwen3_moe",
           .architecture = "Qwen3MoeForCausalLM",
           .list_position = 5,
           .read_settings = ReadQwen3MoeSettings,
           .read_tensors = ReadTensorsWith<TakeLlamaLayer>,
           .gguf = {.architecture = "qwen3moe", .settings = R"({"norm_topk_prob": true})"}}};
}

}  // namespace lockstep::compute
