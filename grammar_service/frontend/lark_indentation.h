// Checks that a grammar with Indentation has no dead ends: for every sequence of terminals that its
// rules allow, it must be possible to write the newlines, indents and dedents as text. For example,
// an _INDENT must follow a newline.

#pragma once

#include "common/base/status.h"
#include "grammar_service/frontend/lark_syntax.h"
#include "grammar_service/parser/compiled_grammar.h"

namespace lockstep::grammar {

// Removes the alternatives that have a newline between their own brackets, since no text can match
// them. Returns an error for anything else that could cause a dead end.
absl::Status CheckIndentation(const LarkFile& file, Budget& budget, Translation& translation);

}  // namespace lockstep::grammar
