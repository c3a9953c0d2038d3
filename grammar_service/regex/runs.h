// Finds, from a term's structure alone, how many arbitrary characters of a class the term is sure
// to accept next. For `.{0,50}fox` and the class of letters, that is 50. A mask can then allow all
// tokens of up to 50 letters at once, without deriving the term for any of them. Not thread-safe.

#pragma once

#include <span>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/regex/deriver.h"
#include "grammar_service/regex/text_class.h"

namespace lockstep::grammar {

inline constexpr int kLongestRun = 254;

class Runs {
 public:
  // All must outlive this object.
  Runs(TermPool& terms, Deriver& deriver, Budget& budget)
      : terms_(terms), deriver_(deriver), budget_(budget) {}

  // Returns an n such that every run of up to n characters of the class is a prefix of a match. It
  // may be less than the true value, and is at most kLongestRun. `text_class` must not be kAny.
  int Of(TermId term, TextClass text_class);

 private:
  static constexpr int kNoLength = -1;
  struct Lengths {
    int started = 0;  // The result of Of.
    // Every run of exactly this length is a whole match. Capped at kLongestRun.
    int matched = kNoLength;
  };

  // `term` must be plain.
  Lengths Measure(TermId term, TextClass text_class, int depth);
  Lengths MeasureParts(const Term& whole, TextClass text_class, int depth);
  int BeforeLook(TermId term, TextClass text_class);
  bool MatchesEach(TermId term, std::span<const ByteSet> character);

  TermPool& terms_;
  Deriver& deriver_;
  Budget& budget_;
  absl::flat_hash_map<std::pair<TermId, TextClass>, Lengths> known_;
};

}  // namespace lockstep::grammar
