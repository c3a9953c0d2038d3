#include "compute_service/chat/chat_format.h"

#include <algorithm>

#include "common/base/json_access.h"
#include "compute_service/chat/earlier_calls.h"
#include "compute_service/chat/fixed_text_encoder.h"
#include "compute_service/chat/think_tags.h"
#include "generated/chat_formats.h"

namespace lockstep::compute {

#define LOCKSTEP_DECLARE(name) ChatFormat name##Format();
LOCKSTEP_CHAT_FORMATS(LOCKSTEP_DECLARE)
#undef LOCKSTEP_DECLARE

namespace {

std::vector<ChatFormat> FormatsByPriority() {
#define LOCKSTEP_CALL(name) name##Format(),
  std::vector<ChatFormat> formats = {LOCKSTEP_CHAT_FORMATS(LOCKSTEP_CALL)};
#undef LOCKSTEP_CALL
  std::ranges::sort(formats, {}, [](const ChatFormat& format) {
    return std::pair(-format.priority, format.name);
  });
  return formats;
}

std::vector<ReasoningTags> OwnReasoningTags() {
  std::vector<ReasoningTags> tags;
  for (const ChatFormat& format : FormatsByPriority()) {
    if (format.reasoning_tags) tags.push_back(*format.reasoning_tags);
  }
  return tags;
}

// Templates expect the arguments as an object, and mistake an empty list of calls for a call.
void NormalizeCalls(json::object& message) {
  json::value* calls = message.if_contains("tool_calls");
  if (calls == nullptr || !calls->is_array()) return;
  if (calls->get_array().empty()) return void(message.erase("tool_calls"));
  for (json::value& call : calls->get_array()) {
    const json::value& text = Member(Member(call, "function"), "arguments");
    if (!text.is_string()) continue;
    absl::StatusOr<json::value> arguments =
        ParseJson(ReplaceLoneSurrogates(std::string(StringOf(text))));
    if (arguments.ok()) call.at("function").at("arguments") = *std::move(arguments);
  }
}

}  // namespace

ChatFormat ChatFormat::For(const Vocabulary& vocabulary, std::string_view chat_template) {
  return For(vocabulary, chat_template, [](const ChatFormat&) { return true; });
}

ChatFormat ChatFormat::For(const Vocabulary& vocabulary, std::string_view chat_template,
                           bool (*is_wanted)(const ChatFormat& format)) {
  const std::vector<ChatFormat> formats = FormatsByPriority();
  // The plain format matches every model.
  ChatFormat format = *std::ranges::find_if(formats, [&](const ChatFormat& each) {
    return is_wanted(each) && each.matches(vocabulary, chat_template);
  });
  for (const std::string_view name : format.control_token_names) {
    const std::optional<TokenId> token = FixedTextEncoder(vocabulary, name).Find(name);
    if (token && vocabulary.kind(*token) == TokenKind::kSpecial) {
      format.syntax.control_tokens.emplace_back(name, *token);
    }
  }
  return format;
}

void ChatFormat::NormalizeEarlierCalls(json::array& messages) const {
  for (json::value& message : messages) {
    NormalizeCalls(message.as_object());
    if (!Member(message, "tool_calls").is_array()) continue;
    // Some clients send a call without arguments this way.
    for (json::value& call : message.at("tool_calls").get_array()) {
      ShowCustomCallAsFunction(call);
      const json::value& function = Member(call, "function");
      const json::value& arguments = Member(function, "arguments");
      if (function.is_object() && (arguments.is_null() || arguments == ""))
        call.at("function").get_object()["arguments"].emplace_object();
    }
  }
  if (needs_short_ids) ShortenCallIds(messages);
}

void ChatFormat::ShowEarlierCalls(json::array& messages) const {
  for (json::value& message : messages) NormalizeCalls(message.as_object());
  if (rewrite_earlier_calls != nullptr) messages = rewrite_earlier_calls(syntax, messages);
}

void ChatFormat::ShowTools(const ChatTemplate& chat_template, const ToolUse& use,
                           bool has_answer_schema, Chat& chat) const {
  const bool ends_in_result = Member(chat.messages.back(), "role") == "tool";
  ShowEarlierCalls(chat.messages);
  if (show_tools != nullptr)
    show_tools({chat_template, syntax, use, has_answer_schema, ends_in_result}, chat);
  if (!Mentions(chat_template.tool_source(), "tool_calls")) WriteCallsIntoContents(syntax, chat);
}

bool CanThink(std::string_view chat_template) {
  const auto has = [&](std::string_view part) { return Mentions(chat_template, part); };
  // Qwen3-Instruct's template passes on the reasoning of earlier turns, but has no switch for it.
  return (has("think>") && (has("enable_thinking") || !has("reasoning_content"))) ||
         std::ranges::any_of(OwnReasoningTags(), has, &ReasoningTags::open);
}

std::unique_ptr<const ReasoningFormat> ReasoningFormatFor(const Vocabulary& vocabulary) {
  for (const ChatFormat& format : FormatsByPriority()) {
    if (format.create_reasoning_format == nullptr) continue;
    if (auto reasoning = format.create_reasoning_format(vocabulary)) return reasoning;
  }
  return CreateThinkTagFormat(vocabulary, OwnReasoningTags());
}

}  // namespace lockstep::compute
