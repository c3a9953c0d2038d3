// The name and the range of each of the Limits, for flags and for the library's options.

#pragma once

#include <array>
#include <limits>
#include <string_view>

#include "grammar_service/grammar/limits.h"

namespace lockstep::grammar {

struct LimitField {
  // Only these two never cause an error. They bound a vocabulary's caches, and not one grammar.
  constexpr bool is_for_caches() const {
    return member == &Limits::max_cache_bytes || member == &Limits::max_open_lexer_bytes;
  }

  std::string_view flag;
  int64_t Limits::* member;
  std::string_view help;
  int64_t least = 1;
  int64_t most = std::numeric_limits<int64_t>::max();
};

inline constexpr auto kLimitFields = std::to_array<LimitField>({
    {"--max-source-bytes", &Limits::max_source_bytes, "The size of a constraint's text"},
    // The compiler recurses, and 1,000 levels fit in a thread's stack.
    {"--max-nesting-depth", &Limits::max_nesting_depth, "Nested groups, definitions and schemas", 1,
     1000},
    {"--max-compile-steps", &Limits::max_compile_steps, "The work of one compile"},
    {"--max-schema-alternatives", &Limits::max_schema_alternatives,
     "Alternatives of one value of a schema"},
    {"--max-parser-states", &Limits::max_parser_states, "States of an LALR table"},
    {"--max-lexer-bytes", &Limits::max_lexer_bytes, "The automaton of one compile or one text"},
    {"--max-match-steps", &Limits::max_match_steps, "The work of one advance or one mask"},
    {"--max-cache-bytes", &Limits::max_cache_bytes, "Masks and automata kept for each vocabulary",
     0},
    {"--max-open-lexer-bytes", &Limits::max_open_lexer_bytes,
     "Automata that a vocabulary's sessions hold", 0},
});

}  // namespace lockstep::grammar
