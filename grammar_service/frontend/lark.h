// Translates a Lark grammar. EBNF is expanded to the same BNF as in Lark, because the LALR states
// decide which terminals the contextual lexer tries, and so how a text is split into lexemes.

#pragma once

#include <string_view>

#include "common/base/status.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/parser/compiled_grammar.h"

namespace lockstep::grammar {

// `text` must be UTF-8. The options are for embedded schemas.
absl::Status TranslateLark(std::string_view text, std::string_view start_rule,
                           const CompileOptions& options, int reading_version, const Limits& limits,
                           Budget& budget, Translation& translation);

}  // namespace lockstep::grammar
