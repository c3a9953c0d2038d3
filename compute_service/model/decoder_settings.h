// The settings of Llama's decoder, from which most families differ only a little.

#pragma once

#include <optional>
#include <string>

#include "absl/functional/function_ref.h"
#include "compute_service/model/family.h"
#include "compute_service/model/rope_settings.h"

namespace lockstep::compute {

inline constexpr int kMaxTensorWidth = 1 << 22;
inline constexpr int kMaxLayerCount = 1024;
inline constexpr int kMaxHeadCount = 1024;

struct DecoderDefaults {
  int context_token_count = 32768;
  std::optional<int> head_size;  // If unset, the hidden size is divided among the heads.
  // Unset if the family reads each layer's rope itself.
  std::optional<PartialRope> rope = PartialRope::kRefused;
  // Each layer starts as a copy of this, and then gets its sizes and its rope.
  LayerSpec layer;
};

// All layers come out alike.
ModelSpec ReadDecoderSettings(ConfigReader& config, const DecoderDefaults& defaults);

// Reads the number of KV heads and the head size. The layer's own are the defaults.
void ReadHeads(ConfigReader& config, std::string_view kv_count_key, std::string_view size_key,
               LayerSpec& layer);

// Whether `layer_types` gives each layer the type `other` in place of full attention. If that
// setting is absent, `is_other` is asked about each layer's index.
std::vector<bool> ReadLayerTypes(ConfigReader& config, int layer_count, std::string_view other,
                                 absl::FunctionRef<bool(int)> is_other);

// Gives `sliding_window` to the layers whose type is sliding_attention.
void ReadSlidingWindows(ConfigReader& config, absl::FunctionRef<bool(int)> has_window,
                        ModelSpec& spec);
// Qwen's rule: with `use_sliding_window`, the layers from `max_window_layers` on have a window.
void ReadQwenSlidingWindows(ConfigReader& config, ModelSpec& spec);

// The number of experts goes by two names. The first is the family's own, which an error shows.
RoutingSpec ReadRouting(ConfigReader& config, std::string_view count_key,
                        std::string_view other_count_key);
// Qwen's experts, and its rule for which layers have them.
void ReadQwenExperts(ConfigReader& config, ModelSpec& spec);

}  // namespace lockstep::compute
