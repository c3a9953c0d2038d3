// Repairs a planned completion for a grammar with Indentation. CompletionPlanner knows only the
// rules, which may let a block close in the middle of a line. But a dedent can be written only
// after a newline or at the end of the text, so such a plan needs more terminals.

#pragma once

#include <vector>

#include "grammar_service/parser/completion_planner.h"
#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

// `shifts` is a plan that takes `stack`, whose top is the terminal `last`, to the end of the text.
// It is changed so that each dedent follows a newline or a dedent, or is followed only by dedents
// and the end. The grammar must have Indentation. If the budget runs out, `shifts` is cleared.
void EndBlocksWithLines(Recognizer& recognizer, CompletionPlanner& planner, Stack stack,
                        Symbol last, std::vector<CompletionPlanner::Shift>& shifts);

}  // namespace lockstep::grammar
