// Migrates a receipt of version 1, which holds its request but not what the server made of it.
//
// This is the one place that knows the defaults of that time: a schema was read by the standard,
// Lark text was cut by the first terminal that matched, endings were forced, every model was greedy
// and was offered <think>, a leading space was kept, the date was 26 July 2024, roles went to the
// template as they were, and a model without a form for tool calls was shown them in other words.

#pragma once

#include "absl/status/statusor.h"
#include "compute_service/api/resolved_request.h"

namespace lockstep {

inline constexpr char kVersion1Date[] = "2024-07-26";

absl::StatusOr<compute::ResolvedRequest> ResolveVersion1(const compute::ServedModel& model,
                                                         const compute::v1::Generation& generation);

}  // namespace lockstep
