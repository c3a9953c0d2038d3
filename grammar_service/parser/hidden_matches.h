// Finds where the longest matches of a grammar's terminals are not the first match, which is the
// only one that Lark's own lexer takes.

#pragma once

#include <string>
#include <vector>

#include "grammar_service/grammar/grammar.h"
#include "grammar_service/lexer/automaton.h"
#include "grammar_service/parser/lalr_table.h"

namespace lockstep::grammar {

struct HiddenMatches {
  ByteSet first_bytes;  // Every hidden match starts with one of these.
  // A line for each terminal that is hidden, with a shortest example and what Lark makes of it.
  std::vector<std::string> descriptions;
};

// It looks at every state of the table, among the grammar's `longest_match_bytes`.
HiddenMatches FindHiddenMatches(const Grammar& grammar, const LalrTable& table,
                                Automaton& automaton);

}  // namespace lockstep::grammar
