#include "compute_service/server/tool_constraint.h"

namespace lockstep::compute {

absl::StatusOr<std::optional<ToolConstraint>> ToolConstraint::Of(const v1::Generation& generation,
                                                                 const CallSyntax& syntax) {
  ASSIGN_OR_RETURN(const ToolUse use, ReadToolUse(generation.prompt()));
  if (use.tools.empty() || (use.choice == ToolChoice::kNone && generation.has_constraint())) {
    return std::nullopt;
  }
  const std::string& schema = generation.constraint().json_schema();
  if (generation.has_constraint() && schema.empty()) {
    return InvalidArgument(
        "constraint: beside tools it must be a JSON Schema, unless tool_choice is none");
  }
  ASSIGN_OR_RETURN(ToolGrammar source, ToolGrammar::Create(syntax, use, schema));
  grammar::v1::Grammar grammar = generation.constraint();  // For its options.
  grammar.set_lark(source.lark());
  if (generation.prompt().chat().lenient_tools() && source.has_schemas()) grammar.set_lenient(true);
  return ToolConstraint{std::move(source), std::move(grammar), !schema.empty()};
}

}  // namespace lockstep::compute
