// Lowers a parsed pattern, which is over Unicode characters, to a term over the bytes of their
// UTF-8. Not thread-safe.
//
// A lookbehind becomes a test of the previous byte where that byte decides it. Otherwise it becomes
// a tracker, which matches the lookbehind's pattern alongside the text: see TermKind::kTracker.

#pragma once

#include <map>
#include <optional>

#include "common/base/status.h"
#include "grammar_service/regex/non_empty.h"
#include "grammar_service/regex/syntax.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

class RegexLowering {
 public:
  enum class Use {
    kWholeText,  // Any match of the whole text counts. The term may start by looking behind.
    kTerminal,   // The first match counts. Only `\b` and `\B` may look at the text before it.
  };

  RegexLowering(Use use, TermPool& terms, Budget& budget)
      : use_(use), terms_(terms), budget_(budget) {}

  absl::StatusOr<TermId> Lower(const Regex& regex, const Locator& locate);

  // Returns a result of Lower without its empty match. It must not hold a lookaround that an empty
  // match would pass.
  TermId WithoutEmpty(TermId term) { return non_empty_.Of(term); }

  // The word characters, once a terminal has started with `\b` or `\B`.
  const std::optional<CharSet>& leading_words() const { return leading_words_; }

  // Returns a term to append to a terminal. It adds TermPool::WordMark to the lexeme's guard if the
  // lexeme ends in a word character, so that the next terminal can evaluate its leading `\b`.
  TermId MarkWordEnd(const Regex& terminal);

 private:
  // What is known about the text just before a position in the pattern.
  struct Before {
    CharSet characters;
    int64_t min_length = 0;  // The least number of characters matched up to there.
  };

  Before After(const Regex& regex, const Before& before);
  // `before` is null where the pattern never looks behind.
  absl::StatusOr<TermId> LowerPart(const Regex& regex, const Before* before);
  TermId LowerRepeat(const Regex& regex, TermId body);
  TermId LowerOperator(Regex::Kind kind, const TermIds& parts);
  absl::StatusOr<TermId> LowerBehind(const Regex& regex, const Before& before);
  // Returns a kBehind term if the previous byte is enough to tell whether the previous character is
  // one of `characters`.
  std::optional<TermId> BehindByte(const CharSet& characters, Polarity polarity,
                                   const Before& before);
  TermId Tracking(TermId lookbehind, Polarity polarity,
                  TermPool::Reach reach = TermPool::Reach::kOneCharacter);
  TermId TermOf(const CharSet& characters);

  Use use_;
  TermPool& terms_;
  Budget& budget_;
  NonEmptyTerms non_empty_{terms_, budget_};
  Locator locate_;
  std::optional<CharSet> leading_words_;
  std::map<CharSet, TermId> character_terms_;
};

}  // namespace lockstep::grammar
