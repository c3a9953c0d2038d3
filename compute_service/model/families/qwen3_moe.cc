// Qwen3's mixtures of experts. Some of the layers may be dense.

#include <algorithm>

#include "compute_service/model/llama_decoder.h"

namespace lockstep::compute {
namespace {

ModelSpec ReadQwen3MoeSettings(ConfigReader& config) {
  const bool has_bias = config.Flag("attention_bias");
  ModelSpec spec = ReadDecoderSettings(
      config,
      {.layer = {.qkv_bias = has_bias, .attention_output_bias = has_bias, .head_norms = true}});
  if (config.Flag("use_sliding_window")) ReadSlidingWindows(config, [](int) { return true; }, spec);

  spec.routing = ReadRouting(config, "num_experts", "num_local_experts");
  const int expert_size = config.Count("moe_intermediate_size", kMaxTensorWidth);
  if (!config.Flag("norm_topk_prob")) spec.routing.softmax = RoutingSpec::Softmax::kOverAll;
  const int step = config.Count("decoder_sparse_step", kMaxLayerCount, 1);
  const std::span<const json::value> dense = ItemsOf(config["mlp_only_layers"]);
  for (int index = 0; index < spec.layer_count(); ++index) {
    if ((index + 1) % step != 0 || std::ranges::count(dense, index) > 0) continue;
    spec.layers[index].has_experts = true;
    spec.layers[index].mlp_size = expert_size;
  }
  return spec;
}

// Qwen publishes a tensor for each expert, and transformers can also save them stacked.
void ReadQwen3Experts(const ModelSpec& spec, const LayerSpec& layer, const std::string& prefix,
                      TensorReader& reader, StoredLayer& stored) {
  const int count = spec.routing.expert_count;
  const int width = spec.hidden_size;
  stored.router = reader.TakeLinear({{prefix + "gate", count}}, width, /*biased=*/false);
  stored.gate_up = {.expert_count = count};
  stored.down = {.expert_count = count};
  if (const std::string stacked = prefix + "experts.gate_up_proj"; reader.Has(stacked)) {
    reader.TakeInto(stored.gate_up, stacked, {2 * layer.mlp_size, width, count});
    reader.TakeInto(stored.down, prefix + "experts.down_proj", {width, layer.mlp_size, count});
    return;
  }
  for (int expert = 0; expert < count && reader.ok(); ++expert) {
    const auto name = [&](std::string_view part) {
      return fmt::format("{}experts.{}.{}_proj.weight", prefix, expert, part);
    };
    reader.TakeInto(stored.gate_up, name("gate"), {layer.mlp_size, width});
    reader.TakeInto(stored.gate_up, name("up"), {layer.mlp_size, width});
    reader.TakeInto(stored.down, name("down"), {width, layer.mlp_size});
  }
}

}  // namespace

ModelFamily Qwen3MoeFamily() {
  return {.model_type = "qwen3_moe",
          .architecture = "Qwen3MoeForCausalLM",
          .list_position = 5,
          .read_settings = ReadQwen3MoeSettings,
          .read_tensors =
              [](TensorReader& reader, Checkpoint& checkpoint) {
                ReadDecoderTensors(reader, checkpoint, ReadQwen3Experts);
              },
          .gguf = {.architecture = "qwen3moe", .settings = R"({"norm_topk_prob": true})"}};
}

}  // namespace lockstep::compute
