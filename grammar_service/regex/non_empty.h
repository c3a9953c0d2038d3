// Removes the empty text from terms: `a*b?` becomes `a+b?|b`. The body of a counted repeat should
// not match the empty text, or every count stays possible at once and derivatives grow. Not
// thread-safe.

#pragma once

#include "absl/container/flat_hash_map.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

class NonEmptyTerms {
 public:
  // Both must outlive this object.
  NonEmptyTerms(TermPool& terms, Budget& budget) : terms_(terms), budget_(budget) {}

  // Returns a term that matches the same texts except the empty one. An empty match must pass no
  // lookaround. The result is plain (see Term::is_plain) if `term` is.
  TermId Of(TermId term);

 private:
  TermPool& terms_;
  Budget& budget_;
  absl::flat_hash_map<TermId, TermId> known_;
};

}  // namespace lockstep::grammar
