// What the compile report says about a grammar's table and its cuts.

#pragma once

#include "grammar_service/grammar/grammar.h"
#include "grammar_service/grammar/report.h"
#include "grammar_service/lexer/automaton.h"
#include "grammar_service/parser/lalr_table.h"

namespace lockstep::grammar {

// Counts the cells with more than one action, and describes the first few.
void ReportConflicts(const Grammar& grammar, const LalrTable& table, Budget& budget,
                     CompileReport& report);

// Lists each pair of neighbouring terminals between which Scanners relaxes the cut. It follows
// every guard through every state that can come next, without regard to the stack below, so it
// misses none, and may list a pair that no text reaches.
void ReportRelaxedBoundaries(const Grammar& grammar, const LalrTable& table, Automaton& automaton,
                             CompileReport& report);

}  // namespace lockstep::grammar
