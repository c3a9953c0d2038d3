// Detects, at compile time, a pattern whose masks would exceed a limit halfway through an output.
//
// Overlapping counted repeats, as in `(.{10,18}\w{1,50}){3,50}`, leave hundreds of ways to have
// matched a text. Each byte then costs hundreds of steps, and a mask tries very many bytes. No
// known formula separates these patterns from harmless ones, so the cost is measured. The check
// generates a few texts from a fixed seed, choosing bytes that keep many matches open. At the
// costliest points it searches for a completion and tries synthetic tokens, within a fraction of
// the limits.
//
// The result depends only on the pattern and the limits. It is an estimate with a margin, not a
// proof.

#pragma once

#include "common/base/status.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

// Returns ResourceExhausted if the pattern is too costly. `term` is a resolved term for a whole
// text or a terminal. `limits` holds max_match_steps and max_lexer_bytes.
absl::Status CheckMaskCost(TermId term, const TermPool& terms, Work limits, Budget& budget);

}  // namespace lockstep::grammar
