// The whitespace that may stand between the tokens of a JSON value.

#pragma once

#include "common/base/status.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

// Returns a plain term for the allowed runs of whitespace. The empty run is always among them.
absl::StatusOr<TermId> WhitespaceTerm(const CompileOptions& options, TermPool& terms,
                                      Budget& budget);

}  // namespace lockstep::grammar
