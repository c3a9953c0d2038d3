// Limits on the work and memory that one constraint may cause. Each default is well above real use.
// Exceeding a limit gives a ResourceExhausted error that names it, and never changes which texts
// are allowed.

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

  // The next two limits never cause an error.
  // The masks and automata that a vocabulary keeps for reuse. Above it, the oldest are dropped.
  int64_t max_cache_bytes = int64_t{256} << 20;
  // The automata that a vocabulary's open matchers hold. Above it, each matcher returns its
  // automaton to the pool after every call.
  int64_t max_open_lexer_bytes = int64_t{256} << 20;
};

}  // namespace lockstep::grammar
