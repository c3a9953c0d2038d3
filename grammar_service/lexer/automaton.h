// The parts of the lazy byte automaton, over their own copy of a grammar's terms. Not thread-safe.

#pragma once

#include "grammar_service/lexer/lexer.h"
#include "grammar_service/lexer/reachable_ends.h"
#include "grammar_service/regex/deriver.h"
#include "grammar_service/regex/importer.h"
#include "grammar_service/regex/runs.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

struct Automaton {
  // Only texts within `alphabet` match. The terms and the budget must outlive the automaton.
  Automaton(const TermPool& grammar_terms, const ByteSet& alphabet, Budget& job_budget)
      : budget(job_budget), terms(budget, alphabet), importer(grammar_terms, terms) {}
  Automaton(const Automaton&) = delete;
  Automaton& operator=(const Automaton&) = delete;

  // The id here of one of the grammar's terms.
  TermId Import(TermId grammar_term) { return importer(grammar_term); }

  Budget& budget;
  bool holds_text = false;  // A frame has kept a key or an item of some text.
  TermPool terms;
  Importer importer;
  Deriver deriver{terms, budget};
  Runs runs{terms, deriver, budget};
  Lexer lexer{terms, deriver, budget};
  ReachableEnds reachable_ends{lexer, budget};
};

}  // namespace lockstep::grammar
