// Computes the derivatives of regular terms (Brzozowski, "Derivatives of Regular Expressions",
// 1964). Not thread-safe.
//
// The derivative of a term by a byte matches whatever may follow that byte: the derivative of
// `ab|ac|d` by `a` is `b|c`. A text matches if deriving by each of its bytes leaves a nullable
// term, one that matches the empty text. Equal terms share one id and derivatives are memoized, so
// terms serve as the states of a DFA that is built lazily.
//
// A derivative does not know the text before it. So the terms passed in must be "resolved": they
// may not start with a lookbehind. Derive and ResolveLookbehinds return resolved terms.

#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

// Stands for the previous byte at the start of a text.
inline constexpr int kNoByte = -1;

class Deriver {
 public:
  // One way for a match to continue. `term` starts by consuming a byte, or is kEmptyText if the
  // match ends here.
  struct Branch {
    TermId term;
    TermId condition;  // All the remaining text must match this, because of lookaheads.
  };
  using Branches = absl::InlinedVector<Branch, 8>;
  using Visited = absl::flat_hash_set<std::pair<TermId, TermId>>;
  // How Unfold expresses that a lazy repeat stops as soon as the rest of the term matches.
  enum class Laziness : bool {
    kByOrder,      // The branch that repeats is listed after the one that stops.
    kByCondition,  // It also gets a condition, so the order of branches can be ignored.
  };
  // Whether Unfold lists the parts of a union that matches the empty text. Their order differs from
  // one pool to the next, so it must not decide which match comes first.
  enum class Unions : bool { kSplit, kWhole };

  Deriver(TermPool& terms, Budget& budget) : terms_(terms), budget_(budget) {}

  TermId Derive(TermId term, uint8_t byte) {
    return terms_[term].first.Has(byte) ? DeriveTracked(Track(term, byte), byte) : kNoText;
  }
  TermId Derive(TermId term, std::string_view bytes);
  bool Matches(TermId term, std::string_view text) { return terms_[Derive(term, text)].nullable; }
  // Returns some bytes that give the same derivative as `byte`, including `byte` itself.
  ByteSet EquivalentBytes(TermId term, uint8_t byte);
  // The bytes whose derivative is not kNoText.
  ByteSet NextBytes(TermId term);
  // Advances each kTracker inside the term by `byte`.
  TermId Track(TermId term, uint8_t byte) {
    return terms_[term].has_tracker ? TrackParts(term, byte) : term;
  }

  // Evaluates the lookbehinds at the start of `term`, and returns a term without them.
  TermId ResolveLookbehinds(TermId term, int previous_byte);
  // Whether the term matches no text at all.
  bool IsEmpty(TermId term) {
    return term == kNoText || (!terms_[term].is_plain && SearchFindsNoText(term));
  }

  // Appends the branches of `start` in the order in which a backtracking matcher would try them,
  // skipping those in `visited`. The term need not be resolved.
  void Unfold(Branch start, int previous_byte, Visited& visited, Branches& branches,
              Unions unions = Unions::kSplit, Laziness laziness = Laziness::kByOrder);
  // Returns what is left of a branch's term after `byte`. The result is not resolved yet.
  TermId TakeByte(TermId branch_term, uint8_t byte) {
    return TakeTracked(Track(branch_term, byte), byte);
  }
  // Returns true only if a backtracking matcher's first match of this terminal is always its
  // longest. That holds for a sequence of single characters and repeats of single characters.
  bool IsFirstMatchLongest(TermId term) const;
  // Splits a term into its first element, which is not a concatenation, and the rest.
  std::pair<TermId, TermId> SplitHead(TermId term);

 private:
  TermId AfterOneRepetition(const Term& repeat);
  bool SearchFindsNoText(TermId term);
  bool SurelyHasText(TermId term) const;
  ByteSet FindEquivalentBytes(TermId term, uint8_t byte, int& visit_count) const;
  TermId TrackParts(TermId term, uint8_t byte);
  // These take a term to which Track has been applied for the byte.
  TermId TakeTracked(TermId branch_term, uint8_t byte);
  TermId DeriveTracked(TermId term, uint8_t byte);
  TermId DeriveUncached(TermId term, uint8_t byte);
  // Counts one more level of recursion. Returns false if the budget is spent.
  bool Descend();

  TermPool& terms_;
  Budget& budget_;
  absl::flat_hash_map<uint64_t, TermId> derivatives_;        // By term * 256 + byte.
  absl::flat_hash_map<uint64_t, TermId> tracked_;            // Also by term * 256 + byte.
  absl::flat_hash_map<uint64_t, ByteSet> equivalent_bytes_;  // The same, for costly terms alone.
  absl::flat_hash_map<TermId, ByteSet> next_bytes_;
  absl::flat_hash_map<TermId, bool> emptiness_;
  int depth_ = 0;
};

}  // namespace lockstep::grammar
