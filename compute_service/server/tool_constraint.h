// What a request's tools make of its constraint.

#pragma once

#include <optional>

#include "compute_service/chat/tool_grammar.h"
#include "compute_service/server/prompt.h"

namespace lockstep::compute {

struct ToolConstraint {
  // Nothing if the request's own constraint, or none, is all that it needs.
  static absl::StatusOr<std::optional<ToolConstraint>> Of(const v1::Generation& generation,
                                                          const CallSyntax& syntax);

  ToolGrammar source;
  grammar::v1::Grammar grammar;
  bool has_answer_schema = false;
};

}  // namespace lockstep::compute
