#include "compute_service/chat/reasoning_effort.h"

#include <algorithm>
#include <array>

#include "common/base/json_access.h"

namespace lockstep::compute {
namespace {

constexpr auto kEfforts =
    std::to_array<std::string_view>({"minimal", "low", "medium", "high", "xhigh", "max"});

bool TakesEffort(const ChatTemplate& chat_template, const Chat& chat, std::string_view effort) {
  // Some templates copy any value into the prompt, although their models know only these three.
  const bool is_usual = effort == "low" || effort == "medium" || effort == "high";
  if (!is_usual && !Mentions(chat_template.source(), fmt::format("'{}'", effort)) &&
      !Mentions(chat_template.source(), fmt::format("\"{}\"", effort))) {
    return false;
  }
  Chat probe = {.variables = chat.variables, .date = chat.date};
  probe.messages.emplace_back(json::object{{"role", "user"}, {"content", "text"}});
  probe.variables["reasoning_effort"] = effort;
  return chat_template.RenderText(probe).ok();
}

}  // namespace

bool IsReasoningEffort(const json::value& value) {
  return std::ranges::count(kEfforts, StringOf(value)) > 0;
}

void FitReasoningEffort(const ChatTemplate& chat_template, Chat& chat) {
  const json::value* given = chat.variables.if_contains("reasoning_effort");
  if (given == nullptr || !IsReasoningEffort(*given)) return;
  const int64_t level = std::ranges::find(kEfforts, StringOf(*given)) - kEfforts.begin();
  chat.variables.emplace("enable_thinking", true);
  for (int64_t distance = 0; distance < std::ssize(kEfforts); ++distance) {
    for (const int64_t near : {level + distance, level - distance}) {
      if (near < 0 || near >= std::ssize(kEfforts) ||
          !TakesEffort(chat_template, chat, kEfforts[near]))
        continue;
      chat.variables["reasoning_effort"] = kEfforts[near];
      return;
    }
  }
}

}  // namespace lockstep::compute
