// Keeps the derivatives of counted repeats small.
//
// A derivative is a union with a part for each way to have read the text. After `fox fox`, the
// pattern `.{0,50}fox.{0,50}` has both `.{0,46}` and `.{0,50}` left. Each set of such counts would
// be a state of its own, and there are exponentially many sets. So parts that differ only in their
// counts are compared: one that another includes is dropped, and two whose counts meet become one.

#pragma once

#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

// Has the same texts as TermPool::Union of the parts. It does not keep the order of matches.
TermId UnionWithMergedCounts(const TermIds& parts, TermPool& terms, Budget& budget);

}  // namespace lockstep::grammar
