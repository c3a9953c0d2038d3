// gpt-oss: experts with a clamped gate in every layer, attention sinks, and a sliding window in
// every other layer.

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

constexpr std::string_view kGptOssDefaults = R"({
  "attention_bias": true, "rms_norm_eps": 1e-5, "rope_theta": 150000,
  "sliding_window": 128, "swiglu_alpha": 1.702, "swiglu_limit": 7,
  "rope_parameters": {"rope_type": "yarn", "factor": 32, "truncate": false,
                      "original_max_position_embeddings": 4096}})";

ModelSpec ReadGptOssSettings(ConfigReader& config) {
  const bool has_bias = config.Flag("attention_bias");
  const GateClamp clamp = {.slope = static_cast<float>(config.Positive("swiglu_alpha")),
                           .limit = static_cast<float>(config.Positive("swiglu_limit"))};
  ModelSpec spec = ReadDecoderSettings(config, {.context_token_count = 131072,
                                                .head_size = 64,
                                                .layer = {.qkv_bias = has_bias,
                                                          .attention_output_bias = has_bias,
                                                          .sinks = true,
                                                          .has_experts = true,
                                                          .gate = {clamp}}});
  ReadSlidingWindows(config, [](int index) { return index % 2 == 0; }, spec);
  spec.routing = ReadRouting(config, "num_local_experts", "num_experts");
  return spec;
}

// The experts are stacked in one tensor, with the gate's rows alternating with the up projection's.
// They have biases, and so has the router. Unless they are in MXFP4, they are stored transposed.
void TakeGptOssLayer(const LayerReader& layer) {
  if (layer.tensors.is_gguf()) return TakeLlamaLayer(layer);
  layer.TakeLlamaNorms();
  layer.TakeAttention();
  const int count = layer.model.routing.expert_count;
  const int width = layer.model.hidden_size;
  StoredLayer& stored = layer.stored;
  const auto take = [&](StoredLinear& linear, const std::string& name, int output_count,
                        int input_count) {
    const std::string whole = layer.prefix + name;
    layer.tensors.TakeInto(linear, whole, {output_count, input_count, count, /*transposed=*/true},
                           whole + "_bias");
  };
  stored.router = layer.TakeLinear({{"mlp.router", count}}, width, /*biased=*/true);
  stored.gate_up = {.expert_count = count, .interleaved = true};
  stored.down = {.expert_count = count};
  take(stored.gate_up, "mlp.experts.gate_up_proj", 2 * layer.spec.mlp_size, width);
  take(stored.down, "mlp.experts.down_proj", width, layer.spec.mlp_size);
}

}  // namespace

std::vector<ModelFamily> GptOssFamilies() {
  return {{.model_type = "gpt_oss",
           .architecture = "GptOssForCausalLM",
           .list_position = 6,
           .defaults = kGptOssDefaults,
           .read_settings = ReadGptOssSettings,
           .read_tensors = ReadTensorsWith<TakeGptOssLayer>,
           .gguf = {.architecture = "gpt-oss",
                    .settings = R"({"rope_scaling": {"truncate": false}})",
                    .tensor_names = {{"post_attention_layernorm", "post_attention_norm"}}}}};
}

}  // namespace lockstep::compute
