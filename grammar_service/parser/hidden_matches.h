// Finds a grammar's hidden matches: longest matches that Lark's own lexer would miss, because it
// takes the first match of a backtracking regex. Under /<|<=/, for example, Lark never matches
// `<=`. Lockstep allows both, and lists the differences in the compile report.

#pragma once

#include <string>
#include <vector>

#include "grammar_service/grammar/grammar.h"
#include "grammar_service/lexer/automaton.h"
#include "grammar_service/parser/lalr_table.h"

namespace lockstep::grammar {

struct HiddenMatches {
  ByteSet first_bytes;  // Every hidden match starts with one of these.
  // One line for each terminal with a hidden match: a shortest example, and how Lark lexes it.
  std::vector<std::string> descriptions;
};

// Checks every parser state, for lexemes that start with one of the grammar's
// `longest_match_bytes`.
HiddenMatches FindHiddenMatches(const Grammar& grammar, const LalrTable& table,
                                Automaton& automaton);

}  // namespace lockstep::grammar
