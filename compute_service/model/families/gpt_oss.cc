// gpt-oss: experts with a clamped gate in every layer, attention sinks, and a sliding window in
// every other layer.

#include "compute_service/model/llama_decoder.h"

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
void ReadGptOssExperts(const ModelSpec& spec, const LayerSpec& layer, const std::string& prefix,
                       TensorReader& reader, StoredLayer& stored) {
  const int count = spec.routing.expert_count;
  const auto take = [&](StoredLinear& linear, const std::string& name, int output_count,
                        int input_count) {
    reader.TakeInto(linear, name, {output_count, input_count, count, /*transposed=*/true},
                    name + "_bias");
  };
  stored.router =
      reader.TakeLinear({{prefix + "router", count}}, spec.hidden_size, /*biased=*/true);
  stored.gate_up = {.expert_count = count, .interleaved = true};
  stored.down = {.expert_count = count};
  take(stored.gate_up, prefix + "experts.gate_up_proj", 2 * layer.mlp_size, spec.hidden_size);
  take(stored.down, prefix + "experts.down_proj", spec.hidden_size, layer.mlp_size);
}

}  // namespace

ModelFamily GptOssFamily() {
  return {.model_type = "gpt_oss",
          .architecture = "GptOssForCausalLM",
          .list_position = 6,
          .defaults = kGptOssDefaults,
          .read_settings = ReadGptOssSettings,
          .read_tensors =
              [](TensorReader& reader, Checkpoint& checkpoint) {
                ReadDecoderTensors(reader, checkpoint, ReadGptOssExperts);
              },
          .gguf = {.architecture = "gpt-oss",
                   .settings = R"({"rope_scaling": {"truncate": false}})",
                   .mlp_norm_name = "post_attention_norm"}};
}

}  // namespace lockstep::compute
