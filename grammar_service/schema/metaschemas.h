// Built-in metaschemas for each draft, for a `$ref` to one. They replace the published metaschemas:
// they omit the formats, but have the definitions that other schemas refer to.

#pragma once

#include <string>

#include "grammar_service/schema/document.h"

namespace lockstep::grammar {

std::string Metaschema(Draft draft);

}  // namespace lockstep::grammar
