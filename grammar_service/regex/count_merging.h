// Keeps the derivatives of counted repeats small.
//
// A derivative is a union with one part for each way to have matched the text so far. After `fox
// fox`, the pattern `.{0,50}fox.{0,50}` has both `.{0,46}` and `.{0,50}` left to match. Each set of
// such counts would be a lexer state of its own, and there are exponentially many sets. So parts
// that differ only in their counts are compared: a part that another includes is dropped, and two
// parts whose ranges of counts overlap or touch are merged into one.

#pragma once

#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

// Returns a term that matches the same texts as TermPool::Union(parts). The order of preference
// among matches is not kept.
TermId UnionWithMergedCounts(const TermIds& parts, TermPool& terms, Budget& budget);

}  // namespace lockstep::grammar
