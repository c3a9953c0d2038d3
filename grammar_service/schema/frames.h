// Enforces a schema at run time, by implementing FrameRules over its normal form.
//
// A frame lists the shapes that the innermost open array or object can still turn out to have, each
// with its progress. Each lexeme removes the shapes that it does not fit, so `anyOf` never forks
// the parser's stack. For a union of {"cat": ...} and {"dog": ...}, the frame after `{` has both
// shapes and allows both keys, and the frame after `"cat"` has one. When a container closes, the
// shapes that it satisfied filter those of the frame around it.
//
// The invariant is that every shape in a frame can still be completed. Viability and
// UniquenessTracker ensure that, and NextLexemes turns their answers into the lexer's candidates.

#pragma once

#include <memory>

#include "grammar_service/grammar/source.h"
#include "grammar_service/parser/frame_rules.h"
#include "grammar_service/schema/viability.h"

namespace lockstep::grammar {

// Whether whitespace may stand around the whole value.
enum class Padding : bool { kNone, kAllowed };

// `existence` says which values are satisfiable when every byte can be written.
std::unique_ptr<const FrameSource> MakeSchemaFrames(std::unique_ptr<const NormalForm> form,
                                                    Viability::Costs existence,
                                                    const CompileOptions& options, Padding padding);

}  // namespace lockstep::grammar
