// Enforces `max_tokens` on Lark terminals. A lexeme counts each token that ends inside it. At the
// limit, its terminal ends if it can. Otherwise only its shortest completion remains, so the text
// still matches the terminal's pattern, and there is no dead end.

#pragma once

#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

// Call it after the last byte of each token.
ParserConfigs CountToken(Recognizer& recognizer, const ParserConfigs& configs);

}  // namespace lockstep::grammar
