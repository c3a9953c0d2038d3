// Fills in the compile report's entries on LALR conflicts and on relaxed lexing.

#pragma once

#include "grammar_service/grammar/grammar.h"
#include "grammar_service/grammar/report.h"
#include "grammar_service/lexer/automaton.h"
#include "grammar_service/parser/lalr_table.h"

namespace lockstep::grammar {

// Counts the table cells with more than one action, and describes the first few.
void ReportConflicts(const Grammar& grammar, const LalrTable& table, Budget& budget,
                     CompileReport& report);

// Lists each pair of adjacent terminals between which ContextualLexer relaxes Lark's lexing rule.
// It follows every guard through every parser state that can come next, ignoring the stack below.
// So it misses no pair, but may list one that no text reaches.
void ReportRelaxedBoundaries(const Grammar& grammar, const LalrTable& table, Automaton& automaton,
                             CompileReport& report);

}  // namespace lockstep::grammar
