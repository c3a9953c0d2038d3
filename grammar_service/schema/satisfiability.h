// Computes which values and shapes of a normal form are satisfiable, assuming that the vocabulary
// can write every byte. It bundles a Viability with the objects that it needs.

#pragma once

#include "grammar_service/schema/viability.h"

namespace lockstep::grammar {

struct Satisfiability {
  // All must outlive this object.
  Satisfiability(const NormalForm& form, const CompileOptions& options, Budget& budget)
      : automaton(form.contents, ByteSet::All(), budget),
        lexemes(form, options, automaton),
        viability(form, lexemes, automaton, Viability::Measure::kExistence) {}

  Automaton automaton;
  Lexemes lexemes;
  Viability viability;
};

}  // namespace lockstep::grammar
