// Which lexemes a frame offers. A lexeme's label is its term, so that equal lexemes of several
// frames share their lexer states. Not thread-safe.

#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "grammar_service/schema/frame_store.h"
#include "grammar_service/schema/json_grammar.h"

namespace lockstep::grammar {

// What closing a container as each of its shapes adds to the cost of ending those around it.
// Sorted, and without the shapes that add nothing.
using CompletionCosts = std::vector<std::pair<ShapeId, Cost>>;

class NextLexemes {
 public:
  // All must outlive this object.
  NextLexemes(const NormalForm& form, const CompileOptions& options, Automaton& automaton,
              Lexemes& lexemes, Viability& viability, UniquenessTracker& uniqueness);

  // In no order, and perhaps twice.
  std::vector<TermId> List(const Frame& frame);
  // As FrameRules::Hurry.
  std::string CompleteLexeme(const Frame& frame, const CompletionCosts& completion_costs,
                             LexerState lexeme);
  // For the container that is opened at `outer`.
  CompletionCosts CompletionCostsInside(const Frame& outer,
                                        const CompletionCosts& completion_costs);
  // The frame's shapes that can take a value now, each with the value that it asks for.
  std::vector<Progress> AwaitingValue(const Frame& frame);
  JsonTerminal TerminalOf(const Frame& frame, Label label) const;

  bool IsObject(const Progress& progress) const {
    return progress.shape != kWholeText && form_.shapes[progress.shape].is_object;
  }
  bool IsUnique(const Progress& progress) const {
    return progress.shape != kWholeText && form_.shapes[progress.shape].has_unique_items;
  }
  // The scalars that can be the member which `progress` has begun.
  const std::vector<TermId>& Scalars(const Frame& frame, const Progress& progress) {
    return lexemes_.Scalars(progress.value,
                            uniqueness_.ExclusionsFor(progress, frame.history).seen);
  }

 private:
  // Gets a lexeme, and if costs are asked for, that of the container's rest after it.
  using Visit = absl::FunctionRef<void(TermId, Cost)>;

  TermId Mark(JsonTerminal terminal) const { return marks_[terminal - kSpace].first; }
  bool WantsKey(const Frame& frame) const;
  // Null once the budget is spent.
  Viability* Sizes();
  void ForEach(const Frame& frame, const Progress& progress, Viability* costs, Visit visit);
  void ForEachOfValue(const Frame& frame, const Progress& progress, Viability* costs, Visit visit);

  const NormalForm& form_;
  bool ends_in_key_order_;  // Among equally short keys, an ending takes the schema's first.
  Automaton& automaton_;
  Lexemes& lexemes_;
  Viability& viability_;
  UniquenessTracker& uniqueness_;
  // By terminal, then the closing marks of empty containers.
  std::array<std::pair<TermId, JsonTerminal>, 9> marks_;
  std::optional<Viability> sizes_;  // Only endings need it.
};

}  // namespace lockstep::grammar
