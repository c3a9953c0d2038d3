// Reads a pattern in the syntax of Python's `re` or of ECMA-262. What is not regular is refused by
// name.

#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/regex/budget.h"
#include "grammar_service/regex/char_set.h"
#include "grammar_service/regex/pattern_reader.h"

namespace lockstep::grammar {

struct Regex {
  enum class Kind {
    kCharacter,  // One of `characters`.
    kSequence,
    kAlternatives,
    kRepeat,
    kAhead,  // parts[0] matches next, or does not.
    // The text so far ends in a match of parts[0], or does not. Without a part, in one of
    // `characters`.
    kBehind,
    kTextEnd,  // Nothing follows.
  };

  // In characters. kUnbounded stands for any number that is too large.
  struct Width {
    int64_t min = 0;
    int64_t max = 0;
  };
  Width Measure() const;

  Kind kind = Kind::kSequence;
  Greed greed = Greed::kGreedy;
  Polarity polarity = Polarity::kPositive;
  bool is_word_boundary = false;  // kBehind: it is one half of `\b` or `\B`.
  CharSet characters;
  std::vector<Regex> parts;
  int64_t min_count = 0;
  int64_t max_count = 0;
  size_t offset_bytes = 0;  // kBehind: its place in the pattern.
};

// `pattern` must be UTF-8.
absl::StatusOr<Regex> ParseRegex(std::string_view pattern, const Locator& locate, int64_t max_depth,
                                 Budget& budget, Dialect dialect);

}  // namespace lockstep::grammar
