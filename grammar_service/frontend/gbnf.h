// Translates a grammar in llama.cpp's GBNF. GBNF has no lexer: its rules are over characters. So
// its regular parts become terminals, and every way to split the text into them counts
// (Lexing::kAny).

#pragma once

#include <string_view>

#include "common/base/status.h"
#include "grammar_service/frontend/gbnf_syntax.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/parser/compiled_grammar.h"

namespace lockstep::grammar {

// `text` must be UTF-8.
absl::Status TranslateGbnf(std::string_view text, const Limits& limits, Budget& budget,
                           Translation& translation);
absl::Status TranslateGbnf(GbnfFile file, Budget& budget, Translation& translation);

}  // namespace lockstep::grammar
