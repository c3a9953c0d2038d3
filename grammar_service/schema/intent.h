// What the default reading takes from a schema object's keywords beyond what they assert.

#pragma once

#include "common/base/json.h"
#include "grammar_service/schema/subschema.h"

namespace lockstep::grammar {

// Whether it speaks of keys that it does not name. A `false` for them does not count, since closing
// the object agrees with it even where the draft ignores that keyword.
bool SpeaksOfOtherKeys(const json::object& schema);

// Up to draft 7 what stands beside `$ref` asserts nothing. This keeps the keys that it names
// allowed.
void NameKeysBesideReference(const json::object& schema, Subschema& read);

// Whether it has a pattern, of its own or in `allOf`, which is where Zod puts several.
bool HasPattern(const json::object& schema);

}  // namespace lockstep::grammar
