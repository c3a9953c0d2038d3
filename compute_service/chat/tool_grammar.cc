#include "compute_service/chat/tool_grammar.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "absl/strings/str_replace.h"
#include "common/base/utf8.h"

namespace lockstep::compute {
namespace {

constexpr int kMaxAnswerSchemaDepth = 1000;

// Writes `text` as a Lark sequence of string literals and control tokens.
std::string ToLark(const CallSyntax& syntax, std::string_view text) {
  const auto quoted = [](std::string_view part) {
    return part.empty() ? "" : WriteJson(json::string(part)) + " ";
  };
  for (const auto& [name, token] : syntax.control_tokens) {
    if (const size_t at = text.find(name); at != std::string_view::npos) {
      return fmt::format("{}<[{}]> {}", ToLark(syntax, text.substr(0, at)), token,
                         ToLark(syntax, text.substr(at + name.size())));
    }
  }
  return quoted(text);
}

// The terminal for free text, which may come before a call or stand alone.
std::string TextTerminal(const CallSyntax& syntax) {
  if (syntax.has_headers()) return "TEXT: /.+/s\n";
  if (syntax.is_whole_reply) return fmt::format("TEXT: /(?!{}).+/s\n", syntax.opener_pattern);
  return fmt::format("TEXT: /(?:(?!{}).)+/s\n", syntax.opener_pattern);
}

std::string Opener(const CallSyntax& syntax) {
  if (syntax.max_opener_gap_bytes == 0) return ToLark(syntax, syntax.opener);
  return fmt::format(R"(/\{{[ \t\r\n]{{0,{}}}{}/ )", syntax.max_opener_gap_bytes,
                     syntax.opener.substr(1));
}

std::string Answer(const CallSyntax& syntax, bool has_schema) {
  const std::string lead = ToLark(syntax, syntax.answer_header);
  if (!has_schema) return lead + "TEXT?";
  return lead + ToLark(syntax, syntax.before_answer) + "schema0 " +
         ToLark(syntax, syntax.after_answer);
}

std::string Preamble(const CallSyntax& syntax) {
  if (syntax.is_whole_reply) return "";
  if (!syntax.has_headers()) return "TEXT? ";
  return fmt::format("({}TEXT {})? ", ToLark(syntax, syntax.preamble_header),
                     ToLark(syntax, syntax.separator));
}

std::string SchemaOptions(const CallSyntax& syntax, const Tool& tool) {
  constexpr std::array kNotations = {"", ", tagged", ", gemma", ", python"};
  return fmt::format("[arguments{}{}]", kNotations[static_cast<int>(syntax.notation)],
                     tool.is_strict ? "" : ", lenient");
}

// How a notation writes arguments that are one string, called kCustomInputKey.
struct InputFrame {
  std::string_view start;
  std::string_view other_start;
  std::string_view options;  // Those of the grammar for the string's content.
  std::string_view end;
};
// By ArgumentNotation.
constexpr std::array<InputFrame, 4> kInputFrames = {{
    {R"({"input": ")", R"({"input":")", "[json_string]", R"("})"},
    {">\n<parameter=input>\n", "", "[tagged]", "\n</parameter>\n</function>"},
    {R"({input:<|"|>)", "", "", R"(<|"|>})"},
    {R"((input=")", "", "[json_string]", "\")"},
}};

constexpr std::string_view kCallId = "/[A-Za-z0-9]{9}/ ";

// From a tool's name to the start of its arguments.
std::string NamePart(const CallSyntax& syntax, const std::string& name) {
  if (syntax.id_token.empty()) return ToLark(syntax, name + std::string(syntax.after_name));
  return fmt::format("{}({}{})? {}", ToLark(syntax, name), ToLark(syntax, syntax.id_token), kCallId,
                     ToLark(syntax, syntax.after_name));
}

// One call, which in a list lacks the opener.
std::string Call(const CallSyntax& syntax) {
  std::vector<std::string> starts = {(syntax.is_list() ? "" : Opener(syntax)) +
                                     ToLark(syntax, syntax.before_name)};
  for (const std::string_view start : syntax.other_starts) starts.push_back(ToLark(syntax, start));
  return fmt::format(
      "{}tool {}{}", starts.size() == 1 ? starts[0] : fmt::format("({}) ", fmt::join(starts, "| ")),
      syntax.has_id_member ? fmt::format(R"((", \"id\": \"" {}"\"")? )", kCallId) : "",
      ToLark(syntax, syntax.closer));
}

// All the calls of a reply.
std::string Calls(const CallSyntax& syntax, bool is_parallel) {
  std::string separator = ToLark(syntax, syntax.separator);
  if (syntax.has_loose_separator) separator = fmt::format("{0}{0}? ", separator);
  std::string calls =
      is_parallel && !syntax.is_whole_reply ? fmt::format("call ({}call)*", separator) : "call";
  if (syntax.has_loose_separator) calls += fmt::format(" ({})?", separator);
  if (!syntax.is_list()) return calls;
  return fmt::format(R"({}" "? {}{} {})", Opener(syntax), ToLark(syntax, syntax.list_start), calls,
                     ToLark(syntax, syntax.list_end));
}

}  // namespace

std::string ToolGrammar::AddOwned(std::string owner, std::string_view body) {
  std::string rule = fmt::format("schema{}", owners_.size());
  lark_ += fmt::format("{}: {}\n", rule, body);
  owners_.push_back(std::move(owner));
  return rule;
}

std::string ToolGrammar::AddSchema(std::string owner, std::string_view options,
                                   std::string_view schema) {
  has_schemas_ = true;
  return AddOwned(std::move(owner), fmt::format("%json{} {}", options, schema));
}

absl::StatusOr<std::string> ToolGrammar::AddArguments(const CallSyntax& syntax, const Tool& tool) {
  if (!tool.input_grammar) {
    std::string rule = AddSchema(fmt::format("the parameters of \"{}\"", tool.name),
                                 SchemaOptions(syntax, tool), WriteJson(tool.parameters));
    tools_[static_cast<int>(owners_.size())] = tool.name;
    return rule;
  }
  const std::string owner = fmt::format("the grammar of \"{}\"", tool.name);
  const auto& [is_regex, definition] = *tool.input_grammar;
  if (syntax.notation == ArgumentNotation::kTagged &&
      definition.find("/parameter>") != std::string::npos)
    return InvalidArgument("{}: this model's calls cannot hold the tag </parameter>", owner);
  const InputFrame& frame = kInputFrames[static_cast<int>(syntax.notation)];
  const std::string rule =
      AddOwned(owner, fmt::format("%{}{} {}", is_regex ? "regex" : "lark", frame.options,
                                  WriteJson(json::string(definition))));
  std::vector<std::string> starts = {ToLark(syntax, frame.start)};
  if (!frame.other_start.empty()) starts.push_back(ToLark(syntax, frame.other_start));
  return fmt::format("({}) {} {}", fmt::join(starts, "| "), rule, ToLark(syntax, frame.end));
}

absl::StatusOr<ToolGrammar> ToolGrammar::Create(const CallSyntax& syntax, const ToolUse& use,
                                                std::string_view answer_schema) {
  ToolGrammar grammar;
  const bool has_schema = use.may_answer() && !answer_schema.empty();
  if (has_schema) {
    ASSIGN_OR_RETURN(const json::value schema,
                     At("constraint", ParseJson(answer_schema, kMaxAnswerSchemaDepth)));
    if (answer_schema.starts_with(kByteOrderMark))
      answer_schema.remove_prefix(kByteOrderMark.size());
    // The schema's own text is used, to keep its numbers exact. In JSON a line ending can only be
    // white space, so replacing it is safe.
    std::string text = absl::StrReplaceAll(std::string(answer_schema), {{"\n", " "}, {"\r", " "}});
    grammar.AddSchema("the answer's schema", "",
                      schema.is_object() ? text : "{\"allOf\": [" + text + "]}");
  }
  std::vector<std::string> tools;
  for (const Tool& tool : use.tools) {
    if (!tool.is_allowed || use.choice == ToolChoice::kNone) continue;
    ASSIGN_OR_RETURN(const std::string arguments, grammar.AddArguments(syntax, tool));
    tools.push_back(NamePart(syntax, tool.name) + arguments);
  }
  const bool has_text = use.may_answer() && !has_schema;
  std::vector<std::string> ways;
  if (use.may_answer()) ways.push_back(Answer(syntax, has_schema));
  if (!tools.empty()) {
    ways.push_back((has_text ? Preamble(syntax) : "") + Calls(syntax, use.is_parallel));
    grammar.AddRules(fmt::format("call: {}\ntool: {}\n", Call(syntax), fmt::join(tools, "\n  | ")));
  }
  grammar.AddRules(
      fmt::format("start: {}\n{}", fmt::join(ways, " | "), has_text ? TextTerminal(syntax) : ""));
  return grammar;
}

std::optional<std::string_view> ToolGrammar::SchemaOwnerAt(int line) const {
  if (line < 1 || line > std::ssize(owners_)) return std::nullopt;
  return owners_[line - 1];
}

}  // namespace lockstep::compute
