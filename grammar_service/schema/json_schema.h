// Translates a JSON Schema: the one fixed grammar of JSON, and the schema as its frames.

#pragma once

#include <string_view>

#include "common/base/status.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/parser/compiled_grammar.h"
#include "grammar_service/schema/frames.h"

namespace lockstep::grammar {

// What one schema of a grammar is for.
struct SchemaUse {
  Padding padding = Padding::kNone;
  // It is a tool's parameters. With the lenient option too, no schema fails the compile.
  bool is_arguments = false;
  bool lenient = false;  // As the option, which holds for all schemas.
};

// Adds a terminal for the schema's values, and what there is to report.
absl::StatusOr<Symbol> AddJsonSchema(std::string_view text, CompileOptions options,
                                     const SchemaUse& use, const Limits& limits, Budget& budget,
                                     Translation& translation);

}  // namespace lockstep::grammar
