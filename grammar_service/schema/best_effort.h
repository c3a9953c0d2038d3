// Enforces as much as possible of a tool's parameter schema, for a request that must not fail.
//
// After each failed attempt, it leaves out more of the subschema that caused the failure: first its
// keywords that constrain values, then `required`, then all of it. If several attempts run out of
// steps, it keeps only the schema's outline: its types, properties and listed values. After a
// success, it restores the keywords that turn out to be harmless. The last resort is to allow any
// object.
//
// The attempts share only a part of the compile's budget, so that enough is left for the other
// tools and the grammar around them.

#pragma once

#include "grammar_service/schema/attempt.h"

namespace lockstep::grammar {

// `document` may hold a parse error. The result is a success unless `budget` is spent.
Attempt TryBestEffort(const absl::StatusOr<SchemaDocument>& document, const AttemptOptions& options,
                      const Limits& limits, Budget& budget);

}  // namespace lockstep::grammar
