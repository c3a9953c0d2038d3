#include "compute_service/model/model_spec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cmath>

namespace lockstep::compute {
namespace {

// Adds `item` unless `items` has it, and returns its index.
template <typename T>
int IndexAmong(std::vector<T>& items, const T& item) {
  const auto index = std::ranges::find(items, item) - items.begin();
  if (index == std::ssize(items)) items.push_back(item);
  return static_cast<int>(index);
}

std::string LayerSettings(const ModelSpec& spec, const LayerSpec& layer, std::string_view windows) {
  const RopeSpec& rope = layer.rope;
  std::string text = fmt::format("head {} windows {} rope {} {} {} numbers", layer.head_size,
                                 windows, static_cast<int>(rope.scaling),
                                 rope.original_context_token_count, rope.round_ramp);
  for (const double number : {double{spec.norm_epsilon}, rope.theta, rope.factor, rope.slow_turns,
                              rope.fast_turns, rope.amplitude}) {
    text += fmt::format(" {:x}", std::bit_cast<uint64_t>(number));
  }
  for (const float divisor : rope.divisors)
    text += fmt::format(" /{:x}", std::bit_cast<uint32_t>(divisor));
  if (spec.routing.expert_count > 0) {
    text += fmt::format(" experts {} {} gate {:x}", spec.routing.chosen_count,
                        static_cast<int>(spec.routing.softmax),
                        std::bit_cast<uint64_t>(layer.gate.clamp.value_or(GateClamp())));
  }
  return text;
}

}  // namespace

std::vector<int> ModelSpec::CacheGroupWindows() const {
  std::vector<int> windows = {0};
  for (const LayerSpec& layer : layers) IndexAmong(windows, layer.window_token_count);
  return windows;
}

std::vector<RopeTableSpec> ModelSpec::RopeTables() const {
  std::vector<RopeTableSpec> tables;
  for (const LayerSpec& layer : layers) IndexAmong(tables, {layer.rope, layer.head_size});
  return tables;
}

std::vector<AttentionSpec> ModelSpec::Attentions() const {
  std::vector<int> windows = CacheGroupWindows();
  std::vector<RopeTableSpec> tables = RopeTables();
  std::vector<AttentionSpec> attentions;
  for (const LayerSpec& layer : layers) {
    const int table = IndexAmong(tables, {layer.rope, layer.head_size});
    int rope_offset = 0;
    for (int earlier = 0; earlier < table; ++earlier) rope_offset += tables[earlier].head_size;
    attentions.push_back(
        {.query_head_count = layer.query_head_count,
         .kv_head_count = layer.kv_head_count,
         .head_size = layer.head_size,
         .scale = static_cast<float>(1 / std::sqrt(static_cast<double>(layer.head_size))),
         .window_token_count = layer.window_token_count,
         .cache_group = IndexAmong(windows, layer.window_token_count),
         .rope_offset = rope_offset});
  }
  return attentions;
}

std::string ArithmeticSettings(const ModelSpec& spec) {
  std::vector<int> windows;
  windows.reserve(spec.layers.size());
  for (const LayerSpec& layer : spec.layers) windows.push_back(layer.window_token_count);
  std::string text =
      LayerSettings(spec, spec.layers[0], fmt::format("{}", fmt::join(windows, ",")));
  // A later layer is described only if it differs from the first in more than its window.
  const std::string first = LayerSettings(spec, spec.layers[0], "");
  for (int index = 1; index < spec.layer_count(); ++index) {
    if (const std::string own = LayerSettings(spec, spec.layers[index], ""); own != first) {
      text += fmt::format(" layer {} {}", index, own);
    }
  }
  return text;
}

}  // namespace lockstep::compute
