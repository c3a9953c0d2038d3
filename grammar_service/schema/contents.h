// Answers questions about the contents of JSON strings, which are terms over the decoded text, with
// no quotes or escapes. The main one is whether a pattern has a match within `minLength` and
// `maxLength`, which is answered by searching its derivatives a character at a time. Only valid
// UTF-8 counts, and lengths are in characters. Not thread-safe.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "absl/functional/function_ref.h"
#include "grammar_service/regex/char_set.h"
#include "grammar_service/regex/runs.h"
#include "grammar_service/schema/bounds.h"

namespace lockstep::grammar {

class Contents {
 public:
  using Test = absl::FunctionRef<bool(TermId)>;

  // Only characters whose bytes are in `writable_bytes` count. The pool and the budget must outlive
  // this object.
  Contents(TermPool& pool, const ByteSet& writable_bytes, Budget& budget)
      : terms(pool),
        deriver(pool, budget),
        runs(pool, deriver, budget),
        writable_bytes_(writable_bytes),
        budget_(budget) {}

  // Returns the length of the shortest match of at least `min_length`, or kUnbounded if there is
  // none.
  int64_t LeastLength(TermId term, int64_t min_length);
  bool HasText(TermId term, const Bounds& length = {});
  // Returns a shortest match of at least `min_length`. There must be one.
  std::string ShortestText(TermId term, int64_t min_length);
  // Returns true only if the term has infinitely many matches. It may wrongly return false.
  bool IsSurelyInfinite(TermId term);

  // Whether the derivative of `term` by some character of `range` passes the test.
  bool AnyAfter(TermId term, CharSet::Range range, Test test);
  // The first such character.
  std::optional<char32_t> FirstAfter(TermId term, CharSet::Range range, Test test);

  Budget& budget() { return budget_; }

  TermPool& terms;
  Deriver deriver;
  Runs runs;

 private:
  bool AnyInBlocks(TermId term, int first_byte, int tail_count, CharSet::Range range, Test test);
  const std::vector<TermId>& Successors(TermId term);
  std::optional<int64_t> KnownDistance(TermId term) const;
  int64_t Distance(TermId term);
  // Returns a superset of the term, in which the machines near its top are replaced by outlines.
  TermId OutlineOf(TermId term, int& visit_count);
  std::optional<int64_t> KnownLength(TermId term, int64_t min_length);

  ByteSet writable_bytes_;
  Budget& budget_;
  absl::node_hash_map<TermId, std::vector<TermId>> successors_;
  absl::flat_hash_map<TermId, int64_t> distances_;
  absl::flat_hash_map<std::pair<TermId, int64_t>, int64_t> least_lengths_;
};

}  // namespace lockstep::grammar
