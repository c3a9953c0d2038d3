// Rewrites a tool's parameters so that gpt-oss's template can show them.
//
// That template writes each parameter as a TypeScript type, but knows only a part of JSON Schema.
// It writes `any` for a reference or an `anyOf`, and fails on an `enum` whose default is not a
// string. However, it copies a list of type names unchanged. So a type that it would get wrong is
// written as TypeScript here, and passed to it as a list with one entry.

#pragma once

#include "common/base/json.h"

namespace lockstep::compute {

// Takes any object. A parameter that the template shows well stays as it is.
json::object ParametersForHarmony(const json::object& parameters);

}  // namespace lockstep::compute
