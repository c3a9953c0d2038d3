#include "compute_service/model/decoder_settings.h"

#include <algorithm>
#include <limits>

namespace lockstep::compute {

void ReadHeads(ConfigReader& config, std::string_view kv_count_key, std::string_view size_key,
               LayerSpec& layer) {
  layer.kv_head_count = config.Count(kv_count_key, kMaxHeadCount, layer.kv_head_count);
  if (layer.query_head_count % layer.kv_head_count != 0) {
    config.Refuse(kv_count_key, fmt::format("a divisor of {}", layer.query_head_count));
  }
  layer.head_size = config.Count(size_key, kMaxHeadSize, layer.head_size);
  if (layer.head_size == 0 || layer.head_size % 2 != 0 || layer.head_size > kMaxHeadSize) {
    config.Fail(InvalidArgument("a head has {} elements, but must have an even number from 2 to {}",
                                layer.head_size, kMaxHeadSize));
  }
}

ModelSpec ReadDecoderSettings(ConfigReader& config, const DecoderDefaults& defaults) {
  ModelSpec spec = {.token_count = config.Count("vocab_size", kMaxTensorWidth),
                    .hidden_size = config.Count("hidden_size", kMaxTensorWidth)};
  LayerSpec layer = defaults.layer;
  layer.mlp_size = config.Count("intermediate_size", kMaxTensorWidth);
  layer.query_head_count = config.Count("num_attention_heads", kMaxHeadCount);
  spec.context_token_count =
      config.Count("max_position_embeddings", kMaxContextTokenCount, defaults.context_token_count);
  spec.norm_epsilon = static_cast<float>(config.Positive("rms_norm_eps", 1e-6));
  spec.tied_head = config.Flag("tie_word_embeddings");
  const int layer_count = config.Count("num_hidden_layers", kMaxLayerCount);
  layer.kv_head_count = layer.query_head_count;
  layer.head_size = defaults.head_size.value_or(spec.hidden_size / layer.query_head_count);
  ReadHeads(config, "num_key_value_heads", "head_dim", layer);
  if (layer.gate.is_gelu) {
    if (const json::value& act = config["hidden_activation"];
        !act.is_null() && act != "gelu_pytorch_tanh")
      config.Refuse("hidden_activation", "gelu_pytorch_tanh");
  } else if (const json::value& act = config["hidden_act"];
             !layer.gate.clamp && !act.is_null() && act != "silu" && act != "swish") {
    config.Refuse("hidden_act", "silu");
  }

  if (defaults.rope) ReadRope(config, spec.context_token_count, *defaults.rope, layer);
  if (layer.rope.scaling == RopeSpec::Scaling::kYarn) {
    // Qwen's configurations leave max_position_embeddings at the length before scaling.
    spec.context_token_count = static_cast<int>(
        std::clamp<double>(layer.rope.factor * layer.rope.original_context_token_count,
                           spec.context_token_count, kMaxContextTokenCount));
  }
  spec.layers.assign(layer_count, layer);
  return spec;
}

std::vector<bool> ReadLayerTypes(ConfigReader& config, int layer_count, std::string_view other,
                                 absl::FunctionRef<bool(int)> is_other) {
  const std::span<const json::value> types = ItemsOf(config["layer_types"]);
  std::vector<bool> others;
  for (int index = 0; index < layer_count; ++index) {
    const std::string_view type = std::ssize(types) == layer_count ? StringOf(types[index]) : "";
    if (!types.empty() && type != other && type != "full_attention") {
      config.Refuse("layer_types", fmt::format("full_attention or {} for each layer", other));
      return std::vector<bool>(layer_count);
    }
    others.push_back(types.empty() ? is_other(index) : type == other);
  }
  return others;
}

void ReadSlidingWindows(ConfigReader& config, absl::FunctionRef<bool(int)> has_window,
                        ModelSpec& spec) {
  // For this setting alone, null differs from absent: it means no window.
  const int window = config.Count("sliding_window", std::numeric_limits<int>::max(),
                                  config.Contains("sliding_window") ? 0 : 4096);
  const std::vector<bool> slides =
      ReadLayerTypes(config, spec.layer_count(), "sliding_attention", has_window);
  for (int index = 0; index < spec.layer_count(); ++index) {
    spec.layers[index].window_token_count = slides[index] ? window : 0;
  }
}

void ReadQwenSlidingWindows(ConfigReader& config, ModelSpec& spec) {
  if (!config.Flag("use_sliding_window")) return;
  ReadSlidingWindows(
      config,
      [&](int index) { return index >= config.Count("max_window_layers", kMaxLayerCount, 28, 0); },
      spec);
}

RoutingSpec ReadRouting(ConfigReader& config, std::string_view count_key,
                        std::string_view other_count_key) {
  const bool has_other = config[count_key].is_null() && !config[other_count_key].is_null();
  const int count = config.Count(has_other ? other_count_key : count_key, kMaxExpertCount);
  return {.expert_count = count, .chosen_count = config.Count("num_experts_per_tok", count)};
}

void ReadQwenExperts(ConfigReader& config, ModelSpec& spec) {
  spec.routing = ReadRouting(config, "num_experts", "num_local_experts");
  const int expert_size = config.Count("moe_intermediate_size", kMaxTensorWidth);
  if (!config.Flag("norm_topk_prob"))
    spec.routing.weighting = RoutingSpec::Weighting::kSoftmaxOfAll;
  const int step = config.Count("decoder_sparse_step", kMaxLayerCount, 1);
  const std::span<const json::value> dense = ItemsOf(config["mlp_only_layers"]);
  for (int index = 0; index < spec.layer_count(); ++index) {
    if ((index + 1) % step != 0 || std::ranges::count(dense, index) > 0) continue;
    spec.layers[index].has_experts = true;
    spec.layers[index].mlp_size = expert_size;
  }
}

}  // namespace lockstep::compute
