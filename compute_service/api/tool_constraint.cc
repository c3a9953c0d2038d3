#include "compute_service/api/tool_constraint.h"

#include "compute_service/grammar_client/schema_note.h"

namespace lockstep::compute {
namespace {

std::string WithOwner(const ToolGrammar& source, const grammar::v1::SchemaNote& note,
                      std::string_view message) {
  const std::optional<std::string_view> owner = source.SchemaOwnerAt(note.line());
  return owner ? fmt::format("{}: {}", *owner, note.text()) : std::string(message);
}

}  // namespace

absl::StatusOr<std::optional<ToolConstraint>> ToolConstraint::Of(const v1::Generation& generation,
                                                                 const ToolUse& use,
                                                                 const ChatFormat& format) {
  // In a request with tools, the constraint may hold only schema options and no grammar.
  const bool has_own =
      generation.constraint().source_case() != grammar::v1::Grammar::SOURCE_NOT_SET;
  if (use.tools.empty() || (use.choice == ToolChoice::kNone && has_own)) return std::nullopt;
  if (generation.prompt().chat().continue_final_message() && format.syntax.has_headers()) {
    return InvalidArgument(
        "continue_final_message: this model cannot continue a message with tools");
  }
  const std::string& schema = generation.constraint().json_schema();
  if (has_own && schema.empty()) {
    return InvalidArgument(
        "constraint: beside tools it must be a JSON Schema, unless tool_choice is none");
  }
  ASSIGN_OR_RETURN(ToolGrammar source, format.create_grammar(format.syntax, use, schema));
  return ToolConstraint{format, std::move(source), has_own, use.left_out};
}

grammar::v1::Grammar ToolConstraint::GrammarFor(const v1::Generation& generation) const {
  grammar::v1::Grammar grammar;
  if (source.has_schemas()) {
    grammar = generation.constraint();  // Copied for its schema options.
    if (generation.prompt().chat().lenient_tools()) grammar.set_lenient(true);
  }
  grammar.set_lark(source.lark());
  return grammar;
}

std::unique_ptr<ToolCallParser> ToolConstraint::CreateParser(
    const grammar::v1::CompileReport& report) const {
  ArgumentTypesByTool types;
  for (const grammar::v1::TaggedArgument& argument : report.tagged_arguments()) {
    types[source.ToolAt(argument.line())]
         [argument.has_key() ? std::optional(argument.key()) : std::nullopt] = {
             argument.may_be_null(), argument.may_be_boolean(), argument.may_be_number(),
             argument.may_be_array(), argument.may_be_object()};
  }
  return format.create_parser(format.syntax, has_answer_schema, std::move(types));
}

absl::Status ToolConstraint::Explain(const absl::Status& compile_error) const {
  return WithMessage(compile_error,
                     WithOwner(source, SchemaNoteOf(compile_error), Message(compile_error)));
}

std::vector<std::string> ToolConstraint::LeftOut(const grammar::v1::CompileReport& report) const {
  std::vector<std::string> lines = left_out;
  for (int i = 0; i < report.left_out_size(); ++i) {
    lines.push_back(i < report.left_out_notes_size()
                        ? WithOwner(source, report.left_out_notes(i), report.left_out(i))
                        : report.left_out(i));
  }
  return lines;
}

}  // namespace lockstep::compute
