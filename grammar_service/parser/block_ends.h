// The planner knows only the rules, which may let a block close in the middle of a line. Only the
// end of the text can do that, so such a plan needs more terminals.

#pragma once

#include <vector>

#include "grammar_service/parser/completion_planner.h"
#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

// `shifts` take `stack`, whose top is the terminal `last`, to the end of the text. Afterwards each
// dedent among them follows a newline or a dedent, or has only dedents and the end after it. The
// grammar must have Indentation. No shift is left once the budget is spent.
void EndBlocksWithLines(Recognizer& recognizer, CompletionPlanner& planner, Stack stack,
                        Symbol last, std::vector<CompletionPlanner::Shift>& shifts);

}  // namespace lockstep::grammar
