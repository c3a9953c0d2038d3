#include "compute_service/chat/turn_markers.h"

#include <algorithm>
#include <array>

namespace lockstep::compute {

std::vector<TokenId> FindTurnMarkers(const Tokenizer& tokenizer,
                                     std::span<const std::string_view> template_sources) {
  constexpr auto kWithinReplies =
      std::to_array<std::string_view>({"<think>", "</think>", "<tool_call>", "</tool_call>"});
  std::vector<TokenId> markers;
  for (const auto& added : tokenizer.added_tokens()) {
    const std::string_view name = added.first;
    const auto lies_between = [&](std::string_view open, std::string_view close) {
      return name.starts_with(open) && name.ends_with(close);
    };
    const bool is_named = (lies_between("<", ">") || lies_between("[", "]")) &&
                          std::ranges::any_of(template_sources, [&](std::string_view source) {
                            return source.find(name) != std::string_view::npos;
                          });
    if ((is_named || lies_between("<|", "|>") || lies_between("<｜", "｜>")) &&
        std::ranges::count(kWithinReplies, name) == 0) {
      markers.push_back(added.second);
    }
  }
  std::ranges::sort(markers);
  return markers;
}

}  // namespace lockstep::compute
