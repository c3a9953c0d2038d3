// Brzozowski derivatives of terms: what is left of a term once a byte has been read. Not
// thread-safe.
//
// A term that is asked about must be settled: it may not start by looking behind. What Derive and
// Settle return is.

#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

// In place of the byte before the first one.
inline constexpr int kNoByte = -1;

class Deriver {
 public:
  // One way for a match to go on: it takes a byte next, or it ends if `term` is kEmptyText.
  struct Branch {
    TermId term;
    TermId condition;  // What its lookaheads ask of all the text that follows.
  };
  using Branches = absl::InlinedVector<Branch, 8>;
  using Visited = absl::flat_hash_set<std::pair<TermId, TermId>>;
  // What keeps a lazy repeat from going on where the rest of the term matches.
  enum class Laziness : bool {
    kByOrder,      // The branch that goes on comes after the one that stops.
    kByCondition,  // It has a condition too, so the order of the branches can be ignored.
  };

  Deriver(TermPool& terms, Budget& budget) : terms_(terms), budget_(budget) {}

  TermId Derive(TermId term, uint8_t byte) {
    return terms_[term].first.Has(byte) ? DeriveTracked(Track(term, byte), byte) : kNoText;
  }
  TermId Derive(TermId term, std::string_view bytes);
  bool Matches(TermId term, std::string_view text) { return terms_[Derive(term, text)].nullable; }
  // Bytes with the same derivative as `byte`, which is one of them.
  ByteSet EquivalentBytes(TermId term, uint8_t byte) const;
  // The term with `byte` shown to each of its kTrackers.
  TermId Track(TermId term, uint8_t byte) {
    return terms_[term].has_tracker ? TrackParts(term, byte) : term;
  }

  // Answers the lookbehinds at the start of `term`.
  TermId ResolveLookbehinds(TermId term, int previous_byte);
  bool IsEmpty(TermId term);

  // Appends the branches of `start` in the order in which a backtracking matcher would try them,
  // less those that were `visited` before. The term need not be settled.
  void Unfold(Branch start, int previous_byte, Visited& visited, Branches& branches,
              Laziness laziness = Laziness::kByOrder);
  // What is left of a branch's term after `byte`, not yet settled.
  TermId TakeByte(TermId branch_term, uint8_t byte) {
    return TakeTracked(Track(branch_term, byte), byte);
  }
  // For a terminal's term: true only if its first match is always the longest. That holds for a run
  // of single characters and their repeats.
  bool IsFirstMatchLongest(TermId term) const;
  // The first part of a term that is no concatenation, and what follows it.
  std::pair<TermId, TermId> SplitHead(TermId term);

 private:
  bool SurelyHasText(TermId term) const;
  TermId TrackParts(TermId term, uint8_t byte);
  // These are for a term whose trackers have been shown the byte.
  TermId TakeTracked(TermId branch_term, uint8_t byte);
  TermId DeriveTracked(TermId term, uint8_t byte);
  TermId DeriveUncached(TermId term, uint8_t byte);
  // One level further down. False if the budget is spent.
  bool Descend();

  TermPool& terms_;
  Budget& budget_;
  absl::flat_hash_map<uint64_t, TermId> derivatives_;  // By term * 256 + byte.
  absl::flat_hash_map<uint64_t, TermId> tracked_;      // The same.
  absl::flat_hash_map<TermId, bool> emptiness_;
  int depth_ = 0;
};

}  // namespace lockstep::grammar
