// The settings and tensor names of Llama's decoder, from which most families differ only a little.

#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "compute_service/model/family.h"

namespace lockstep::compute {

inline constexpr int kMaxTensorWidth = 1 << 22;
inline constexpr int kMaxLayerCount = 1024;

struct DecoderDefaults {
  int context_token_count = 32768;
  std::optional<int> head_size;  // If unset, the hidden size is divided among the heads.
  // Each layer starts as a copy of this, and then gets its sizes and its rope.
  LayerSpec layer;
};

// All layers come out alike.
ModelSpec ReadDecoderSettings(ConfigReader& config, const DecoderDefaults& defaults);

// Gives `sliding_window` to the layers that `layer_types` names. If that setting is absent,
// `has_window` is asked about each layer's index.
void ReadSlidingWindows(ConfigReader& config, absl::FunctionRef<bool(int)> has_window,
                        ModelSpec& spec);
// Qwen's rule: with `use_sliding_window`, the layers from `max_window_layers` on have a window.
void ReadQwenSlidingWindows(ConfigReader& config, ModelSpec& spec);

// The number of experts goes by two names. The first is the family's own, which an error shows.
RoutingSpec ReadRouting(ConfigReader& config, std::string_view count_key,
                        std::string_view other_count_key);

// Takes the router and the experts of one layer. The names of its tensors start with `prefix`.
using ExpertReader = void (*)(const ModelSpec& spec, const LayerSpec& layer,
                              const std::string& prefix, TensorReader& reader, StoredLayer& stored);

// `read_experts` is called for each layer that has experts.
void ReadDecoderTensors(TensorReader& reader, Checkpoint& checkpoint, ExpertReader read_experts);
inline void ReadDenseDecoderTensors(TensorReader& reader, Checkpoint& checkpoint) {
  ReadDecoderTensors(reader, checkpoint, nullptr);
}

}  // namespace lockstep::compute
