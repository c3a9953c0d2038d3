// Infers from a schema's keywords what its author intended, beyond what they assert.
// `literal_schema` turns this off.

#pragma once

#include "common/base/json.h"
#include "grammar_service/schema/subschema.h"

namespace lockstep::grammar {

// Whether the schema says anything about keys that it does not name, so that the object must stay
// open. A value of `false` does not count, since closing the object agrees with it.
bool SpeaksOfOtherKeys(const json::object& schema);

// Up to draft 7, keywords beside `$ref` are ignored. This still declares the keys that they name,
// so that closing the object does not forbid them.
void NameKeysBesideReference(const json::object& schema, Subschema& read);

// Whether it has a pattern, of its own or in `allOf`, which is where Zod puts several.
bool HasPattern(const json::object& schema);

}  // namespace lockstep::grammar
