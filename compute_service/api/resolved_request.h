// A request with every default filled in: the prompt's tokens, the final constraint and the
// sampling. It is all that a job runs, and a receipt records it.

#pragma once

#include <optional>
#include <string>

#include "compute_service/api/request_defaults.h"
#include "compute_service/api/served_model.h"
#include "compute_service/api/tool_constraint.h"
#include "compute_service/engine/request.h"

namespace lockstep::compute {

struct ResolvedRequest {
  Request request;   // Without its masks.
  std::string date;  // Empty unless the prompt is a chat.
  // The request's own, or the one that its tools make.
  std::optional<grammar::v1::Grammar> constraint;
  std::optional<ToolConstraint> tools;
  // An empty choice has the probability of an end token. Only an old receipt turns this off.
  bool scores_end_tokens = true;
};

// The engine would take the result now. If the request gives a temperature and no seed, one is
// drawn.
absl::StatusOr<ResolvedRequest> Resolve(const ServedModel& model, const v1::Generation& generation,
                                        const RequestDefaults& defaults,
                                        std::optional<ReplaySpec> replay = std::nullopt);

// The part of that which no default and no prompt has a say in.
Request SettingsOf(const v1::Generation& generation);

// Fills in the constraint, and the tools if they make it.
absl::Status ResolveConstraint(const v1::Generation& generation, const CallSyntax& syntax,
                               ResolvedRequest& resolved);

}  // namespace lockstep::compute
