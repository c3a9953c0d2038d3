// A request as JSON: the form of a --batch line, of the flags that are its defaults, and of the
// `request` in a printed line. docs/command-line.md lists the fields. A null is an absent field.

#pragma once

#include "common/base/json.h"
#include "grammar_service/grammar/source.h"
#include "lockstep/compute/v1/compute.pb.h"

namespace lockstep {

// Sets `kind`, `grammar` and `start`.
void AddConstraint(const grammar::ConstraintSource& source, json::object& request);

// Reads them back, with a JSON Schema's switches. Its options start at `options`.
absl::StatusOr<grammar::ConstraintSource> ReadConstraint(const json::object& request,
                                                         const grammar::CompileOptions& options);

// `line` without its `id`, and with those defaults that it does not overrule and that apply to it.
json::object WithDefaults(const json::object& line, const json::object& defaults);

// An unknown field, or a value of the wrong type, is refused by name. It asks for a receipt.
absl::StatusOr<compute::v1::Generation> ReadRequest(const json::object& request);

// Each sample's receipt. Its `request` is `generation`, without what was added for the call alone.
absl::StatusOr<std::vector<json::object>> ReceiptsOf(const compute::v1::Generation& generation,
                                                     const compute::v1::GenerateResponse& response);

// Whether the budget truncated a constrained output or a tool call. Truncated free text does not
// count.
bool IsCutUnderConstraint(const json::value& receipt);

// The error with which a command ends after `count` truncated replies, or OK if there were none.
absl::Status CutRepliesError(int64_t count);

}  // namespace lockstep
