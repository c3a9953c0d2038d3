// Detects JSON that was passed by mistake instead of a schema. The standard ignores unknown
// keywords, so it would treat such a document as a schema that allows any value.

#pragma once

#include "common/base/status.h"
#include "grammar_service/schema/document.h"

namespace lockstep::grammar {

// Returns an explanatory error for a wrapper around a schema, a tool definition or an example
// value.
absl::Status CheckIsSchema(const SchemaDocument& document);

}  // namespace lockstep::grammar
