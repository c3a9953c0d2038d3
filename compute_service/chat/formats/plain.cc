// The format for a model that was trained on no tool call format that Lockstep knows. The tools are
// described in the system message, and a call is a line of JSON:
//
//   {"tool": "NAME", "arguments": ARGUMENTS}

#include <map>

#include "common/base/json_access.h"
#include "compute_service/chat/chat_format.h"
#include "compute_service/chat/roles.h"

namespace lockstep::compute {
namespace {

std::string CallText(const CallSyntax& syntax, std::string_view name, std::string_view arguments) {
  return fmt::format("{}{}{}{}{}{}", syntax.opener, syntax.before_name, name, syntax.after_name,
                     arguments, syntax.closer);
}

void AddLine(json::value& message, std::string_view line) {
  json::string& content = message.at("content").as_string();
  content += content.empty() ? "" : "\n";
  content += line;
}

// Tool results are joined into one user turn, since some templates need the roles to alternate.
json::array WriteCallsAsText(const CallSyntax& syntax, const json::array& messages) {
  json::array written;
  std::map<std::string_view, std::string_view> names;  // By id.
  bool was_result = false;
  for (const json::value& message : messages) {
    const bool is_result = Member(message, "role") == "tool";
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
    for (const json::value& call : ItemsOf(Member(message, "tool_calls"))) {
      const json::value& function = Member(call, "function");
      const std::string_view name = names[StringOf(Member(call, "id"))] =
          StringOf(Member(function, "name"));
      AddLine(written.back(), CallText(syntax, name, WriteJson(Member(function, "arguments"))));
    }
  }
  return written;
}

// A small model follows this wording closely, and a different wording greatly shifts its choice
// between calling and answering. Run `scripts/bench accuracy` after any change.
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

void DescribeToolsInWords(const ToolPrompt& prompt, Chat& chat) {
  const ToolUse& use = prompt.use;
  chat.tools.clear();
  if (prompt.ends_in_result && use.may_answer()) {
    AddLine(chat.messages.back(), AfterResults(use, prompt.has_answer_schema));
  }
  if (use.tools.empty() || use.choice == ToolChoice::kNone) return;
  AddSystemText(prompt.chat_template, Instructions(prompt.syntax, use, prompt.has_answer_schema),
                chat);
}

}  // namespace

ChatFormat PlainFormat() {
  return {.name = "plain",
          .priority = -1,
          .matches = [](const Vocabulary&, std::string_view) { return true; },
          .syntax = {.opener = "{\"tool\":",
                     .max_opener_gap_bytes = 32,
                     .opener_pattern = R"(\{[ \t\r\n]{0,32}["']tool(?:[^a-z]|name))",
                     .before_name = " \"",
                     .after_name = "\", \"arguments\": ",
                     .closer = "}",
                     .separator = "\n",
                     .before_answer = "{\"answer\": ",
                     .after_answer = "}"},
          .rewrite_earlier_calls = WriteCallsAsText,
          .show_tools = DescribeToolsInWords};
}

}  // namespace lockstep::compute
