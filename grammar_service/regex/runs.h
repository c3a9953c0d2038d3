// Says, from a term's structure alone, how many characters of a class it takes whichever they are.
// For `.{0,50}fox` and letters that is 50. A mask can then allow all shorter tokens of that class
// at once, without deriving the term for any of them. Not thread-safe.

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

  // Every run of up to so many characters starts a text of the term. The answer may be too small,
  // and is at most kLongestRun. `text_class` must not be kAny.
  int Of(TermId term, TextClass text_class);

 private:
  static constexpr int kNoLength = -1;
  struct Lengths {
    int started = 0;  // As Of returns it.
    int matched =
        kNoLength;  // Every run of just this length is a text. kLongestRun or more count alike.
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
