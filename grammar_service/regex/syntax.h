// Parses a pattern in the syntax of Python's `re` or of ECMA-262 into a tree. A construct that is
// not regular, such as a backreference, is refused with an error that names it.

#pragma once

#include <cstdint>
#include <string>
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
    kAhead,  // A lookahead for parts[0], positive or negative.
    // A lookbehind, positive or negative, for parts[0] or, if there are no parts, for one of
    // `characters`.
    kBehind,
    kTextEnd,  // Nothing follows.
    // The rest come from Dialect::has_operator_groups.
    kAnd,
    kNot,  // Any bytes that parts[0] does not match.
    kShortest,
    kSubstring,
  };

  // The least and greatest length of a match, in characters. Overflow gives kUnbounded.
  struct Width {
    int64_t min = 0;
    int64_t max = 0;
  };
  // Under an operator group, these are only bounds.
  Width Measure() const;
  // Whether it, or any part at any depth, is of that kind.
  bool Has(Kind wanted) const;
  bool HasLookaround() const {
    return Has(Kind::kAhead) || Has(Kind::kBehind) || Has(Kind::kTextEnd);
  }

  Kind kind = Kind::kSequence;
  Greed greed = Greed::kGreedy;
  Polarity polarity = Polarity::kPositive;
  bool is_word_boundary = false;  // kBehind: it is one half of `\b` or `\B`.
  CharSet characters;
  std::vector<Regex> parts;
  int64_t min_count = 0;
  int64_t max_count = 0;
  size_t offset_bytes = 0;  // kBehind: its offset in the pattern.
};

// Removes `^` and `$` from the ends of the pattern's outermost alternatives. That is for a pattern
// which was written for a whole text, and is to match a part of one.
std::string WithoutOuterAnchors(std::string_view pattern);

// `pattern` must be UTF-8.
absl::StatusOr<Regex> ParseRegex(std::string_view pattern, const Locator& locate, int64_t max_depth,
                                 Budget& budget, Dialect dialect);

}  // namespace lockstep::grammar
