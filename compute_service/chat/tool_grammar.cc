#include "compute_service/chat/tool_grammar.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "absl/strings/str_replace.h"
#include "common/base/utf8.h"

namespace lockstep::compute {
namespace {

constexpr int kMaxSchemaDepth = 1000;

// Strings and control tokens that spell `text`.
std::string Spell(const CallSyntax& syntax, std::string_view text) {
  const auto quoted = [](std::string_view part) {
    return part.empty() ? "" : WriteJson(json::string(part)) + " ";
  };
  for (const auto& [name, token] : syntax.control_tokens) {
    if (const size_t at = text.find(name); at != std::string_view::npos) {
      return fmt::format("{}<[{}]> {}", Spell(syntax, text.substr(0, at)), token,
                         Spell(syntax, text.substr(at + name.size())));
    }
  }
  return quoted(text);
}

// What may stand before a call, or alone.
std::string TextTerminal(const CallSyntax& syntax) {
  if (syntax.style == CallStyle::kHarmony) return "TEXT: /.+/s\n";
  return fmt::format("TEXT: /(?:(?!{}).)+/s\n", syntax.opener_pattern);
}

std::string Opener(const CallSyntax& syntax) {
  if (syntax.max_opener_gap_bytes == 0) return Spell(syntax, syntax.opener);
  return fmt::format(R"(/\{{[ \t\r\n]{{0,{}}}{}/ )", syntax.max_opener_gap_bytes,
                     syntax.opener.substr(1));
}

std::string Answer(const CallSyntax& syntax, bool has_schema) {
  const std::string lead = syntax.style == CallStyle::kHarmony ? Spell(syntax, kHarmonyAnswer) : "";
  if (!has_schema) return lead + "TEXT?";
  return lead + Spell(syntax, syntax.before_answer) + "schema0 " +
         Spell(syntax, syntax.after_answer);
}

std::string Preamble(const CallSyntax& syntax) {
  if (syntax.style != CallStyle::kHarmony) return "TEXT? ";
  return fmt::format("({}TEXT {})? ", Spell(syntax, kHarmonyPreamble),
                     Spell(syntax, syntax.separator));
}

}  // namespace

void ToolGrammar::AddSchema(std::string owner, std::string_view options, std::string_view schema) {
  lark_ += fmt::format("schema{}: %json{} {}\n", owners_.size(), options, schema);
  owners_.push_back(std::move(owner));
}

absl::StatusOr<ToolGrammar> ToolGrammar::Create(const CallSyntax& syntax, const ToolUse& use,
                                                std::string_view answer_schema) {
  ToolGrammar grammar;
  const bool has_schema = use.may_answer() && !answer_schema.empty();
  if (has_schema) {
    ASSIGN_OR_RETURN(const json::value schema,
                     At("constraint", ParseJson(answer_schema, kMaxSchemaDepth)));
    if (answer_schema.starts_with(kByteOrderMark))
      answer_schema.remove_prefix(kByteOrderMark.size());
    // Its own text keeps its numbers exact. Being JSON, it has line ends only as white space.
    std::string text = absl::StrReplaceAll(std::string(answer_schema), {{"\n", " "}, {"\r", " "}});
    grammar.AddSchema("the answer's schema", "",
                      schema.is_object() ? text : "{\"allOf\": [" + text + "]}");
  }
  std::vector<std::string> tools;
  for (size_t i = 0; i < use.tools.size() && use.choice != ToolChoice::kNone; ++i) {
    if (use.only_index.value_or(i) != i) continue;
    const Tool& tool = use.tools[i];
    tools.push_back(fmt::format("{}schema{}",
                                Spell(syntax, tool.name + std::string(syntax.after_name)),
                                grammar.owners_.size()));
    grammar.AddSchema(fmt::format("the parameters of \"{}\"", tool.name),
                      tool.is_strict ? "[arguments]" : "[arguments, lenient]",
                      WriteJson(tool.parameters));
  }
  const bool has_text = use.may_answer() && !has_schema;
  std::vector<std::string> ways;
  if (use.may_answer()) ways.push_back(Answer(syntax, has_schema));
  if (!tools.empty()) {
    ways.push_back(
        fmt::format("{}call{}", has_text ? Preamble(syntax) : "",
                    use.is_parallel ? " (" + Spell(syntax, syntax.separator) + "call)*" : ""));
    grammar.lark_ += fmt::format("call: {}{}tool {}\ntool: {}\n", Opener(syntax),
                                 Spell(syntax, syntax.before_name), Spell(syntax, syntax.closer),
                                 fmt::join(tools, "\n  | "));
  }
  grammar.lark_ +=
      fmt::format("start: {}\n{}", fmt::join(ways, " | "), has_text ? TextTerminal(syntax) : "");
  return grammar;
}

std::string ToolGrammar::Explain(std::string_view message) const {
  for (size_t line = 0; line < owners_.size(); ++line) {
    const size_t at = message.find(fmt::format("%json at line {},", line + 1));
    if (at == std::string_view::npos) continue;
    return owners_[line] +
           std::string(message.substr(std::min(message.find(':', at), message.size())));
  }
  return std::string(message);
}

}  // namespace lockstep::compute
