// What a request's tools make of its constraint.

#pragma once

#include <optional>

#include "compute_service/api/prompt.h"
#include "compute_service/chat/tool_grammar.h"

namespace lockstep::compute {

struct ToolConstraint {
  // Nothing if the request's own constraint, or none, is all that it needs.
  static absl::StatusOr<std::optional<ToolConstraint>> Of(const v1::Generation& generation,
                                                          const CallSyntax& syntax);

  // The source with the request's options for schemas.
  grammar::v1::Grammar GrammarFor(const v1::Generation& generation) const;

  CallSyntax syntax;
  ToolGrammar source;
  bool has_answer_schema = false;
  std::vector<std::string> left_out;  // As ToolUse has it.
};

}  // namespace lockstep::compute
