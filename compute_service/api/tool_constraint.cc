#include "compute_service/api/tool_constraint.h"

namespace lockstep::compute {

absl::StatusOr<std::optional<ToolConstraint>> ToolConstraint::Of(const v1::Generation& generation,
                                                                 const CallSyntax& syntax) {
  ASSIGN_OR_RETURN(const ToolUse use, ReadToolUse(generation.prompt()));
  // Beside tools, a constraint may hold options alone.
  const bool has_own =
      generation.constraint().source_case() != grammar::v1::Grammar::SOURCE_NOT_SET;
  if (use.tools.empty() || (use.choice == ToolChoice::kNone && has_own)) return std::nullopt;
  const std::string& schema = generation.constraint().json_schema();
  if (has_own && schema.empty()) {
    return InvalidArgument(
        "constraint: beside tools it must be a JSON Schema, unless tool_choice is none");
  }
  ASSIGN_OR_RETURN(ToolGrammar source, ToolGrammar::Create(syntax, use, schema));
  return ToolConstraint{syntax, std::move(source), has_own, use.left_out};
}

grammar::v1::Grammar ToolConstraint::GrammarFor(const v1::Generation& generation) const {
  grammar::v1::Grammar grammar;
  if (source.has_schemas()) {
    grammar = generation.constraint();  // For its options.
    if (generation.prompt().chat().lenient_tools()) grammar.set_lenient(true);
  }
  grammar.set_lark(source.lark());
  return grammar;
}

}  // namespace lockstep::compute
