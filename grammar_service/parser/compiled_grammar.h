// A constraint that is ready for matchers. Immutable, so any number of threads may share it.

#pragma once

#include <cstddef>
#include <memory>

#include "common/base/status.h"
#include "grammar_service/grammar/grammar.h"
#include "grammar_service/grammar/limits.h"
#include "grammar_service/grammar/report.h"
#include "grammar_service/parser/frame_rules.h"
#include "grammar_service/parser/lalr_table.h"

namespace lockstep::grammar {

// A front end's output, from which a CompiledGrammar is built.
struct Translation {
  explicit Translation(Budget& budget) : terms(budget) {}

  TermPool terms;
  Grammar grammar;
  std::vector<std::unique_ptr<const FrameSource>> schemas;
  CompileReport report;
};

// The error for a constraint that no text satisfies.
inline absl::Status Unsatisfiable() {
  return InvalidArgument("the constraint is unsatisfiable: no text meets it");
}

class CompiledGrammar {
 public:
  // Prunes the grammar and builds its table. Fails with Unsatisfiable if it has no complete output.
  static absl::StatusOr<std::shared_ptr<const CompiledGrammar>> Create(Translation translation,
                                                                       const Limits& limits,
                                                                       Budget& budget);

  const CompileReport& report() const { return translation_.report; }
  // An estimate of the memory that this object holds, for caches.
  size_t size_bytes() const { return size_bytes_; }

  const Limits& limits() const { return limits_; }
  const TermPool& terms() const { return translation_.terms; }
  const Grammar& grammar() const { return translation_.grammar; }
  const std::vector<std::unique_ptr<const FrameSource>>& schemas() const {
    return translation_.schemas;
  }
  const LalrTable& table() const { return table_; }

 private:
  CompiledGrammar(Translation translation, LalrTable table, const Limits& limits,
                  size_t size_bytes);

  Translation translation_;
  LalrTable table_;
  Limits limits_;
  size_t size_bytes_;
};

// Which terminals have no text in the automaton's alphabet, for Grammar::Prune.
std::vector<bool> FindEmptyTerminals(const Grammar& grammar, Automaton& automaton);

}  // namespace lockstep::grammar
