// Enforces as much of a tool's parameters as it can, for a request that must not fail.
//
// After each failed attempt it leaves out the place that is to blame: first that subschema's
// keywords for values, then `required`, then all of it. If several attempts run out of steps, it
// keeps only the schema's outline. After a success it puts back what did no harm. The last resort
// is any object.
//
// The attempts share a part of the compile's budget, so the other tools and the grammar around them
// keep enough.

#pragma once

#include "grammar_service/schema/attempt.h"

namespace lockstep::grammar {

// `document` may be the error of its parse. The result has succeeded unless `budget` is spent.
Attempt TryBestEffort(const absl::StatusOr<SchemaDocument>& document, const AttemptOptions& options,
                      const Limits& limits, Budget& budget);

}  // namespace lockstep::grammar
