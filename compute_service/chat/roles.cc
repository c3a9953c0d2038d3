#include "compute_service/chat/roles.h"

#include <algorithm>
#include <functional>
#include <string>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"

namespace lockstep::compute {
namespace {

enum class Showing { kShown, kDropped, kRejected };

std::string_view RoleOf(const json::value& message) { return StringOf(Member(message, "role")); }

bool IsSystem(std::string_view role) { return role == "system"; }

bool IsStandard(std::string_view role) {
  return role == "system" || role == "user" || role == "assistant" || role == "tool";
}

// What the template does with the messages whose role meets `is_meant`.
template <typename Predicate>
Showing Probe(const ChatTemplate& chat_template, const Chat& given, Predicate is_meant) {
  if (std::ranges::none_of(given.messages, is_meant, RoleOf)) return Showing::kShown;
  Chat chat = given;
  constexpr std::string_view kMark = "LockstepProbe";
  int marked_count = 0;
  for (json::value& message : chat.messages) {
    const bool is_marked = is_meant(RoleOf(message));
    message.at("content") = is_marked ? fmt::format("{}{}.", kMark, marked_count++) : "text";
  }
  const absl::StatusOr<MarkedText> rendered = chat_template.RenderText(chat);
  if (!rendered.ok()) return Showing::kRejected;
  size_t at = 0;
  for (int i = 0; i < marked_count && at != std::string::npos; ++i) {
    at = rendered->text().find(fmt::format("{}{}.", kMark, i), at);
  }
  return at == std::string::npos ? Showing::kDropped : Showing::kShown;
}

absl::Status CheckRoles(const ChatTemplate& chat_template, const Chat& chat) {
  const std::string_view source =
      chat.tools.empty() ? chat_template.source() : chat_template.tool_source();
  const bool shows_others = Probe(chat_template, chat, std::not_fn(IsStandard)) == Showing::kShown;
  for (size_t i = 0; i < chat.messages.size(); ++i) {
    const std::string_view role = RoleOf(chat.messages[i]);
    if (IsStandard(role) ||
        (shows_others && (source.find(fmt::format("'{}'", role)) != std::string_view::npos ||
                          source.find(fmt::format("\"{}\"", role)) != std::string_view::npos))) {
      continue;
    }
    return InvalidArgument(
        "messages[{}]: the role {} is unknown; expected system, developer, user, assistant or tool",
        i, Excerpt(WriteJson(json::string(role)), 60));
  }
  return absl::OkStatus();
}

// Takes the system messages out, and returns their texts as paragraphs.
std::string TakeSystemText(json::array& messages) {
  std::string text;
  json::array others;
  for (json::value& message : messages) {
    if (RoleOf(message) != "system") {
      others.push_back(std::move(message));
    } else if (const std::string_view own = StringOf(Member(message, "content")); !own.empty()) {
      text.append(text.empty() ? "" : "\n\n").append(own);
    }
  }
  messages = std::move(others);
  return text;
}

// Moves the text of the first message, a system message, to the start of the first user message.
void FoldSystemMessage(json::array& messages) {
  auto* user = std::ranges::find(messages, "user", RoleOf);
  if (user == messages.end()) {
    messages.front().at("role") = "user";
    return;
  }
  if (const std::string_view text = StringOf(messages.front().at("content")); !text.empty()) {
    user->at("content").as_string().insert(0, fmt::format("{}\n\n", text));
  }
  messages.erase(messages.begin());
}

}  // namespace

absl::Status FitRoles(const ChatTemplate& chat_template, Chat& chat) {
  json::array& messages = chat.messages;
  for (json::value& message : messages) {
    if (RoleOf(message) == "developer") message.at("role") = "system";
  }
  RETURN_IF_ERROR(CheckRoles(chat_template, chat));
  if (Probe(chat_template, chat, IsSystem) == Showing::kShown) return absl::OkStatus();

  const std::string text = TakeSystemText(messages);
  messages.insert(messages.begin(), json::object{{"role", "system"}, {"content", text}});
  // A template that rejects the chat says why when it is rendered.
  if (Probe(chat_template, chat, IsSystem) == Showing::kDropped) FoldSystemMessage(messages);
  return absl::OkStatus();
}

void AddSystemText(const ChatTemplate& chat_template, std::string_view text, Chat& chat) {
  json::array& messages = chat.messages;
  if (IsSystem(RoleOf(messages.front()))) {
    json::string& content = messages.front().at("content").as_string();
    content.append(content.empty() ? "" : "\n\n").append(text);
    return;
  }
  messages.insert(messages.begin(), json::object{{"role", "system"}, {"content", text}});
  if (Probe(chat_template, chat, IsSystem) != Showing::kShown) FoldSystemMessage(messages);
}

}  // namespace lockstep::compute
