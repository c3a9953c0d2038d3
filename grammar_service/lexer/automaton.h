// Bundles the parts of one lazily built lexer DFA. A compiled grammar is immutable and shared, so
// an automaton copies the terms that it needs into a pool of its own, which then grows with their
// derivatives. Not thread-safe.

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

  // Copies one of the grammar's terms into `terms`, and returns its id there.
  TermId Import(TermId grammar_term) { return importer(grammar_term); }

  Budget& budget;
  // Set once a frame stores a JSON key or item from an output. Other outputs then may not reuse it.
  bool holds_text = false;
  TermPool terms;
  Importer importer;
  Deriver deriver{terms, budget};
  Runs runs{terms, deriver, budget};
  Lexer lexer{terms, deriver, budget};
  ReachableEnds reachable_ends{lexer, budget};
};

}  // namespace lockstep::grammar
