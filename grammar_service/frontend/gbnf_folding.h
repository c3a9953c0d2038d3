// Folds the regular parts of a GBNF grammar into terms, so that the parser runs only where rules
// really nest. For example, `digits ::= [0-9] digits | [0-9]` becomes the single term
// `[0-9]*[0-9]`, whose masks come from the lexeme cache.

#pragma once

#include "grammar_service/frontend/gbnf_syntax.h"

namespace lockstep::grammar {

// Rewrites the rules without changing their language. A rule becomes a single kText if it reaches
// no special token and no recursion, other than direct left or right recursion. In the remaining
// rules, each regular run of a sequence becomes a kText, and so do the regular alternatives
// together.
void FoldRegularParts(GbnfFile& file, TermPool& terms, Budget& budget);

}  // namespace lockstep::grammar
