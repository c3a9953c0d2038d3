// Llama, and the models that are published under its name, such as SmolLM2.

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

ModelSpec ReadLlamaSettings(ConfigReader& config) {
  const bool has_attention_bias = config.Flag("attention_bias");
  return ReadDecoderSettings(config, {.context_token_count = 2048,
                                      .layer = {.qkv_bias = has_attention_bias,
                                                .attention_output_bias = has_attention_bias,
                                                .mlp_bias = config.Flag("mlp_bias")}});
}

}  // namespace

std::vector<ModelFamily> LlamaFamilies() {
  return {{.model_type = "llama",
           .architecture = "LlamaForCausalLM",
           .list_position = 1,
           .read_settings = ReadLlamaSettings,
           .read_tensors = ReadTensorsWith<TakeLlamaLayer>,
           .gguf = {.architecture = "llama", .interleaves_heads = true}}};
}

}  // namespace lockstep::compute
