// Mistral: Llama without biases, and with a sliding window in every layer.

#include "compute_service/model/llama_decoder.h"

namespace lockstep::compute {
namespace {

ModelSpec ReadMistralSettings(ConfigReader& config) {
  ModelSpec spec = ReadDecoderSettings(config, {.context_token_count = 131072});
  ReadSlidingWindows(config, [](int) { return true; }, spec);
  return spec;
}

}  // namespace

ModelFamily MistralFamily() {
  return {.model_type = "mistral",
          .architecture = "MistralForCausalLM",
          .list_position = 2,
          .read_settings = ReadMistralSettings,
          .read_tensors = ReadDenseDecoderTensors};
}

}  // namespace lockstep::compute
