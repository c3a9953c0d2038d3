// Rewrites a tool's parameters so that gpt-oss's template can show them.
//
// That template writes each parameter as a TypeScript type, but knows only a part of JSON Schema.
// It writes `any` for a reference or an `anyOf`, and fails on a default that is no string beside an
// `enum`. It does copy a list of type names as it stands, so a type that it would get wrong is
// written here, and handed over as such a list of one.

#pragma once

#include "common/base/json.h"

namespace lockstep::compute {

// Takes any object. A parameter that the template shows well stays as it is.
json::object ParametersForHarmony(const json::object& parameters);

}  // namespace lockstep::compute
