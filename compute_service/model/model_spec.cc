#include "compute_service/model/model_spec.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <bit>
#include <cmath>

#include "compute_service/backend/recurrent_states.h"

namespace lockstep::compute {
namespace {

// Adds `item` unless `items` has it, and returns its index.
template <typename T>
int IndexAmong(std::vector<T>& items, const T& item) {
  const auto index = std::ranges::find(items, item) - items.begin();
  if (index == std::ssize(items)) items.push_back(item);
  return static_cast<int>(index);
}

// A setting that has its usual value adds nothing to the text.
void Describe(std::string_view name, double value, double usual, std::string& text) {
  if (value != usual) text += fmt::format(" {} {:x}", name, std::bit_cast<uint64_t>(value));
}

std::string UnusualSettings(const LayerSpec& layer) {
  std::string text;
  for (const float divisor : layer.rope.long_divisors) Describe("long", divisor, 0, text);
  Describe("still", layer.rope.still_pair_count, 0, text);
  Describe("growth", layer.rope.query_growth, 0, text);
  Describe("unrotated", layer.unrotated_size, 0, text);
  Describe("scores", layer.score_scale.value_or(0), 0, text);
  Describe("source", layer.kv_source_layer, -1, text);
  if (layer.gate.is_gelu) text += " gelu";
  if (layer.value_norm) text += " value norm";
  if (const std::optional<RecurrentSpec>& spec = layer.recurrence) {
    text += fmt::format(" recurrent {} {} {}", spec->key_head_count, spec->key_size,
                        spec->cycles_key_heads);
  }
  return text;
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
                        static_cast<int>(spec.routing.weighting),
                        std::bit_cast<uint64_t>(layer.gate.clamp.value_or(GateClamp())));
  }
  return text + UnusualSettings(layer);
}

RopeTableSpec QueryTableOf(const LayerSpec& layer) { return {layer.rope, layer.rotary_size()}; }

RopeTableSpec KeyTableOf(const LayerSpec& layer) {
  RopeTableSpec table = QueryTableOf(layer);
  table.rope.query_growth = 0;
  return table;
}

}  // namespace

std::vector<int> ModelSpec::CacheGroupWindows() const {
  std::vector<int> windows = {0};
  for (const LayerSpec& layer : layers) IndexAmong(windows, layer.window_token_count);
  return windows;
}

std::vector<RopeTableSpec> ModelSpec::RopeTables() const {
  std::vector<RopeTableSpec> tables;
  for (const LayerSpec& layer : layers) {
    if (layer.rotary_size() == 0) continue;
    IndexAmong(tables, KeyTableOf(layer));
    IndexAmong(tables, QueryTableOf(layer));
  }
  return tables;
}

std::vector<AttentionSpec> ModelSpec::Attentions() const {
  std::vector<int> windows = CacheGroupWindows();
  const std::vector<RopeTableSpec> tables = RopeTables();
  const auto offset_of = [&](const RopeTableSpec& own) {
    int offset = 0;
    for (auto table = tables.begin(); table != tables.end() && *table != own; ++table)
      offset += table->rotary_size;
    return offset;
  };
  std::vector<AttentionSpec> attentions;
  for (const LayerSpec& layer : layers) {
    const double usual_scale = 1 / std::sqrt(std::max<double>(1, layer.head_size));
    const int rope_offset = layer.rotary_size() == 0 ? 0 : offset_of(KeyTableOf(layer));
    attentions.push_back(
        {.query_head_count = layer.query_head_count,
         .kv_head_count = layer.kv_head_count,
         .head_size = layer.head_size,
         .scale = static_cast<float>(layer.score_scale.value_or(usual_scale)),
         .window_token_count = layer.window_token_count,
         .cache_group = IndexAmong(windows, layer.window_token_count),
         .rope_offset = rope_offset,
         .query_rope_offset = offset_of(QueryTableOf(layer)) - offset_of(KeyTableOf(layer)),
         .unrotated_size = layer.unrotated_size,
         .kv_source_layer = layer.kv_source_layer});
  }
  return attentions;
}

std::vector<size_t> ModelSpec::StateFloatCounts() const {
  std::vector<size_t> counts;
  counts.reserve(layers.size());
  for (const LayerSpec& layer : layers)
    counts.push_back(layer.recurrence ? StateSlots::FloatCount(*layer.recurrence) : 0);
  if (std::ranges::count(counts, 0) == layer_count()) counts.clear();
  return counts;
}

std::optional<int> ModelSpec::ShortRopeTokenCount() const {
  for (const LayerSpec& layer : layers) {
    if (layer.rope.scaling == RopeSpec::Scaling::kLongRope)
      return layer.rope.original_context_token_count;
  }
  return std::nullopt;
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
  Describe("embedding", spec.embedding_scale, 1, text);
  Describe("residual", spec.residual_scale, 1, text);
  Describe("logits", spec.logit_scale, 1, text);
  Describe("cap", spec.logit_cap, 0, text);
  Describe("routed", spec.routed_scale, 1, text);
  return text;
}

}  // namespace lockstep::compute
