// Finds out, while compiling, that a pattern's masks would pass a limit halfway through a text.
//
// Counted repeats that overlap, as in `(.{10,18}\w{1,50}){3,50}`, leave hundreds of ways to have
// read a text. Each byte then costs that much, and a mask tries a great many. No formula tells
// these patterns from harmless ones. So this writes a few seeded texts that keep many ways open,
// and where their bytes cost most it looks for an ending and tries some made-up tokens. The verdict
// depends on the pattern and the limits alone. It is a measurement with a margin, and no proof.

#pragma once

#include "common/base/status.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

// `term` is settled, and matches a whole text or terminal. `limits` are max_match_steps and
// max_lexer_bytes. The error is ResourceExhausted.
absl::Status CheckMaskCost(TermId term, const TermPool& terms, Work limits, Budget& budget);

}  // namespace lockstep::grammar
