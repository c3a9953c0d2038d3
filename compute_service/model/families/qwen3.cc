// Qwen3's dense models: Llama with a norm on each query and key head.

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

ModelSpec ReadQwen3Settings(ConfigReader& config) {
  const bool has_bias = config.Flag("attention_bias");
  ModelSpec spec = ReadDecoderSettings(
      config,
      {.head_size = 128,
       .layer = {.qkv_bias = has_bias, .attention_output_bias = has_bias, .head_norms = true}});
  ReadQwenSlidingWindows(config, spec);
  return spec;
}

}  // namespace

std::vector<ModelFamily> Qwen3Families() {
  return {{.model_type = "qwen3",
           .architecture = "Qwen3ForCausalLM",
           .list_position = 4,
           .read_settings = ReadQwen3Settings,
           .read_tensors = ReadTensorsWith<TakeLlamaLayer>,
           .gguf = {.architecture = "qwen3"}}};
}

}  // namespace lockstep::compute
