// Tells a schema from JSON that was given in its place. The standard ignores unknown keywords, so
// it would take such a document for a schema that allows any value.

#pragma once

#include "common/base/status.h"
#include "grammar_service/schema/document.h"

namespace lockstep::grammar {

// Refuses, with the cause, a wrapper around a schema, a tool's definition and an example of a
// value.
absl::Status CheckIsSchema(const SchemaDocument& document);

}  // namespace lockstep::grammar
