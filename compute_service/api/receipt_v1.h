// Migrates a receipt of version 1, which holds its request but not the values that the server
// filled in. Only this file knows the defaults of version 1:
//
//   - A schema was interpreted strictly by the standard.
//   - Lark text was lexed by the first terminal that matched.
//   - Endings were forced, and a leading space was kept.
//   - Every model decoded greedily and was allowed to open <think>.
//   - The date was 26 July 2024, and roles went to the template unchanged.
//   - The only tool call formats were Hermes, harmony and the plain one, which had another wording.
//   - Reasoning had no tags other than <think>.

#pragma once

#include "absl/status/statusor.h"
#include "compute_service/api/resolved_request.h"

namespace lockstep::compute {

inline constexpr char kVersion1Date[] = "2024-07-26";

absl::StatusOr<ResolvedRequest> ResolveVersion1(const ServedModel& model,
                                                const v1::Generation& generation);

}  // namespace lockstep::compute
