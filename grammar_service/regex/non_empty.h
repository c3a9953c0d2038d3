// Takes the empty text out of terms. A counted repeat must have no empty round, or every count
// would stay alive at once. Not thread-safe.

#pragma once

#include "absl/container/flat_hash_map.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

class NonEmptyTerms {
 public:
  // Both must outlive this object.
  NonEmptyTerms(TermPool& terms, Budget& budget) : terms_(terms), budget_(budget) {}

  // The same texts but the empty one. `term` must be plain, and so is the result.
  TermId Of(TermId term);

 private:
  TermPool& terms_;
  Budget& budget_;
  absl::flat_hash_map<TermId, TermId> known_;
};

}  // namespace lockstep::grammar
