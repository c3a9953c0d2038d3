// What one constraint may make the engine spend. Each default is well above real use. Past a
// limit the answer is a ResourceExhausted error that names it, never a narrower or wider language.

#pragma once

#include <cstdint>

namespace lockstep::grammar {

struct Limits {
  // The constraint's text, or its choices together. It is parsed whole, in memory.
  int64_t max_source_bytes = int64_t{4} << 20;
  // Nested groups, definitions, templates and schemas. Each level takes thread stack.
  int64_t max_nesting_depth = 200;
  // Steps of one compile, whatever its stage. A step is about one hash look-up.
  int64_t max_compile_steps = 30'000'000;
  // The alternatives of one value of a JSON Schema. Each is followed for as long as it can hold.
  int64_t max_schema_alternatives = 10'000;
  // States of the LALR table. Real languages have under 1,000.
  int64_t max_parser_states = 50'000;
  // The automaton that a compile builds, and the one that a single text needs.
  int64_t max_lexer_bytes = int64_t{128} << 20;
  // Steps of one advance, mask or ending, counted as if every cache were cold.
  int64_t max_match_steps = 100'000'000;

  // The next two fail nothing.
  // Masks and automata that a vocabulary keeps for reuse. Past it the oldest are dropped.
  int64_t max_cache_bytes = int64_t{256} << 20;
  // The automata that a vocabulary's open matchers hold. Past it they borrow one for each call.
  int64_t max_open_lexer_bytes = int64_t{256} << 20;
};

}  // namespace lockstep::grammar
