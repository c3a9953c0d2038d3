// Reads the subschemas that are reachable from a document's root. A keyword that cannot be enforced
// is refused with its JSON pointer or, under the lenient option, left out and reported.

#pragma once

#include <string>

#include "common/base/status.h"
#include "grammar_service/schema/keyword_tracker.h"
#include "grammar_service/schema/patterns.h"
#include "grammar_service/schema/references.h"
#include "grammar_service/schema/subschema.h"

namespace lockstep::grammar {

struct ReaderContext {
  References& references;
  Patterns& patterns;
  Subschemas& subschemas;
  KeywordTracker& tracker;
  const ReaderOptions& options;
  std::string& error_pointer;  // Set to the JSON pointer at which the budget ran out.
};

// Returns the root's id.
absl::StatusOr<SubschemaId> ReadSubschemas(const SchemaDocument& document,
                                           const ReaderContext& context);

}  // namespace lockstep::grammar
