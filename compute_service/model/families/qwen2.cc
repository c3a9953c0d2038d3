// Qwen2 and 2.5: Llama with biases on the queries, keys and values.

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

ModelSpec ReadQwen2Settings(ConfigReader& config) {
  ModelSpec spec = ReadDecoderSettings(config, {.layer = {.qkv_bias = true}});
  ReadQwenSlidingWindows(config, spec);
  return spec;
}

}  // namespace

std::vector<ModelFamily> Qwen2Families() {
  return {{.model_type = "qwen2",
           .architecture = "Qwen2ForCausalLM",
           .list_position = 3,
           .read_settings = ReadQwen2Settings,
           .read_tensors = ReadTensorsWith<TakeLlamaLayer>,
           .gguf = {.architecture = "qwen2"}}};
}

}  // namespace lockstep::compute
