// Translates a Lark grammar. Its EBNF becomes the BNF that Lark makes of it, since the rows of the
// LALR table decide how a text is cut.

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
