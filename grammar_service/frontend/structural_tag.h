// Translates a structural tag, in which vLLM and XGrammar describe free text with tagged parts. Its
// formats are defined over characters, so they become the rules of a GBNF grammar.

#pragma once

#include <string_view>

#include "common/base/status.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/parser/compiled_grammar.h"

namespace lockstep::grammar {

// `text` is JSON, with either `structures` and `triggers`, or a `format`. The options are for its
// schemas.
absl::Status TranslateStructuralTag(std::string_view text, const CompileOptions& options,
                                    const Limits& limits, Budget& budget, Translation& translation);

}  // namespace lockstep::grammar
