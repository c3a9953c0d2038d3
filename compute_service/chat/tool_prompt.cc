#include "compute_service/chat/tool_prompt.h"

#include <algorithm>
#include <map>

#include "common/base/json_access.h"
#include "compute_service/chat/harmony_schema.h"
#include "compute_service/chat/roles.h"

namespace lockstep::compute {
namespace {

std::span<const json::value> CallsOf(const json::value& message) {
  return ItemsOf(Member(message, "tool_calls"));
}

bool HasRole(const json::value& message, std::string_view role) {
  return StringOf(Member(message, "role")) == role;
}

// Templates take arguments as an object, and an empty list of calls for a call.
void NormalizeCalls(json::object& message) {
  json::value* calls = message.if_contains("tool_calls");
  if (calls == nullptr || !calls->is_array()) return;
  if (calls->get_array().empty()) return void(message.erase("tool_calls"));
  for (json::value& call : calls->get_array()) {
    const json::value& text = Member(Member(call, "function"), "arguments");
    if (!text.is_string()) continue;
    absl::StatusOr<json::value> arguments = ParseJson(StringOf(text));
    if (arguments.ok()) call.at("function").at("arguments") = *std::move(arguments);
  }
}

// Harmony's template writes one call of a message, names a result for the call before it, and
// takes thinking or a preamble but not both.
json::array PairCallsWithResults(const json::array& messages) {
  json::array paired;
  for (auto next = messages.begin(); next != messages.end();) {
    json::object message = (next++)->get_object();
    const std::span<const json::value> calls = CallsOf(next[-1]);
    if (calls.empty()) {
      paired.emplace_back(std::move(message));
      continue;
    }
    for (const char* name : {"reasoning", "reasoning_content", "thinking"}) {
      const std::string_view thinking = StringOf(Member(next[-1], name));
      const std::string_view preamble = StringOf(Member(next[-1], "content"));
      if (thinking.empty() || preamble.empty()) continue;
      message[name] = fmt::format("{}\n{}", thinking, preamble);
      message["content"] = "";
    }
    std::multimap<std::string_view, const json::value*> results;
    for (; next != messages.end() && HasRole(*next, "tool"); ++next) {
      results.emplace(StringOf(Member(*next, "tool_call_id")), next);
    }
    for (const json::value& call : calls) {
      message["tool_calls"].emplace_array().push_back(call);
      paired.emplace_back(std::exchange(message, {{"role", "assistant"}, {"content", ""}}));
      const std::string_view id = StringOf(Member(call, "id"));
      if (results.contains(id))
        paired.push_back(*results.extract(results.lower_bound(id)).mapped());
    }
    for (const auto& [id, result] : results) paired.push_back(*result);
  }
  return paired;
}

std::string CallText(const CallSyntax& syntax, std::string_view name, std::string_view arguments) {
  return fmt::format("{}{}{}{}{}{}", syntax.opener, syntax.before_name, name, syntax.after_name,
                     arguments, syntax.closer);
}

void AddLine(json::value& message, std::string_view line) {
  json::string& content = message.at("content").as_string();
  content += content.empty() ? "" : "\n";
  content += line;
}

// Results become one turn of the user's, since some templates need the roles to alternate.
json::array WriteCallsAsText(const CallSyntax& syntax, const json::array& messages) {
  json::array written;
  std::map<std::string_view, std::string_view> names;  // By id.
  bool was_result = false;
  for (const json::value& message : messages) {
    const bool is_result = HasRole(message, "tool");
    if (is_result) {
      if (!was_result) written.emplace_back(json::object{{"role", "user"}, {"content", ""}});
      const auto name = names.find(StringOf(Member(message, "tool_call_id")));
      AddLine(written.back(),
              fmt::format("Result of {}: {}", name == names.end() ? "the tool" : name->second,
                          StringOf(Member(message, "content"))));
    } else {
      written.emplace_back(message).get_object().erase("tool_calls");
    }
    was_result = is_result;
    for (const json::value& call : CallsOf(message)) {
      const json::value& function = Member(call, "function");
      const std::string_view name = names[StringOf(Member(call, "id"))] =
          StringOf(Member(function, "name"));
      AddLine(written.back(), CallText(syntax, name, WriteJson(Member(function, "arguments"))));
    }
  }
  return written;
}

// A small model follows these words closely, and others shift its choice between calling and
// answering a long way. Run `scripts/bench accuracy` after any change.
std::string Instructions(const CallSyntax& syntax, const ToolUse& use, bool has_answer_schema) {
  std::string text = "You have these tools:\n";
  for (const Tool& tool : use.tools) {
    text += WriteJson(
        {{"tool", tool.name}, {"description", tool.description}, {"parameters", tool.parameters}});
    text += '\n';
  }
  text += fmt::format("If a tool fits the request, call it by replying with JSON like this:\n{}",
                      CallText(syntax, "NAME", "{...}"));
  if (has_answer_schema && use.may_answer()) {
    text += fmt::format("\nTo answer, write:\n{}...{}", syntax.before_answer, syntax.after_answer);
  }
  return text;
}

// Without this after the last result, a small model repeats its call.
std::string AfterResults(const ToolUse& use, bool has_answer_schema) {
  const bool may_call = !use.tools.empty() && use.choice != ToolChoice::kNone;
  return fmt::format("\nNow answer{}{}.", has_answer_schema ? "" : " in plain words",
                     may_call ? ", or call another tool if you need more" : "");
}

}  // namespace

void ShowEarlierCalls(const CallSyntax& syntax, json::array& messages) {
  for (json::value& message : messages) NormalizeCalls(message.as_object());
  if (syntax.style == CallStyle::kHarmony) messages = PairCallsWithResults(messages);
  if (syntax.style == CallStyle::kPlain) messages = WriteCallsAsText(syntax, messages);
}

void ShowTools(const ChatTemplate& chat_template, const CallSyntax& syntax, const ToolUse& use,
               bool has_answer_schema, Chat& chat) {
  const bool ends_in_result = HasRole(chat.messages.back(), "tool");
  ShowEarlierCalls(syntax, chat.messages);
  if (syntax.style == CallStyle::kHarmony) {
    for (size_t i = 0; i < use.tools.size(); ++i) {
      json::object& function = chat.tools[i].at("function").as_object();
      function["description"] = use.tools[i].description;
      function["parameters"] = ParametersForHarmony(use.tools[i].parameters);
    }
  }
  if (syntax.style != CallStyle::kPlain) return;
  chat.tools.clear();
  if (ends_in_result && use.may_answer())
    AddLine(chat.messages.back(), AfterResults(use, has_answer_schema));
  if (use.tools.empty() || use.choice == ToolChoice::kNone) return;
  AddSystemText(chat_template, Instructions(syntax, use, has_answer_schema), chat);
}

}  // namespace lockstep::compute
