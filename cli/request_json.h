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

// An unknown field, or a value of the wrong type, is refused by name.
absl::StatusOr<compute::v1::Generation> ReadRequest(const json::object& request);

// A line for each sample: the members of `start`, and then its receipt.
std::string ReceiptLines(const json::object& start, const compute::v1::Generation& generation,
                         const compute::v1::GenerateResponse& response);

}  // namespace lockstep
