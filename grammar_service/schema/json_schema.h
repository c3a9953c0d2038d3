// Compiles a JSON Schema to one terminal, which matches a whole JSON value. The stages are:
//
// 1. document.h parses the JSON, and reader.h turns it into subschemas.
// 2. normalizer.h resolves references, unions and negations into a normal form.
// 3. closing.h closes objects to their declared keys, unless `literal_schema` is set.
// 4. viability.h finds which parts of the normal form are satisfiable.
// 5. notations.h fits the normal form to a notation other than JSON, if one is asked for.
// 6. frames.h enforces the normal form at run time, on top of the grammar in json_grammar.h.

#pragma once

#include <string_view>

#include "common/base/status.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/parser/compiled_grammar.h"
#include "grammar_service/schema/frames.h"

namespace lockstep::grammar {

// How a grammar uses one schema.
struct SchemaUse {
  Padding padding = Padding::kNone;
  // The schema is a tool's parameters. If it is also lenient, it never fails to compile.
  bool is_arguments = false;
  bool lenient = false;  // Like CompileOptions::lenient, but for this schema alone.
  Notation notation = Notation::kJson;
};

// Adds a terminal for the schema's values to the grammar, and the schema's entries to the report.
absl::StatusOr<Symbol> AddJsonSchema(std::string_view text, CompileOptions options,
                                     const SchemaUse& use, const Limits& limits, Budget& budget,
                                     Translation& translation);

}  // namespace lockstep::grammar
