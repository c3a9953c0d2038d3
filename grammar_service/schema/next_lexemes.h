// Lists the lexemes that a frame allows next: punctuation, keys and scalars. For completions, it
// also picks the cheapest of them. A lexeme's label is the id of its term, so frames that allow the
// same lexemes share lexer states. Not thread-safe.

#pragma once

#include <array>
#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "grammar_service/schema/frame_store.h"
#include "grammar_service/schema/json_grammar.h"

namespace lockstep::grammar {

// For each shape of a container, the extra cost of completing the containers around it if it closes
// as that shape. Sorted by shape, and without the shapes whose extra cost is zero.
using CompletionCosts = std::vector<std::pair<ShapeId, Cost>>;

class NextLexemes {
 public:
  // All must outlive this object.
  NextLexemes(const NormalForm& form, const CompileOptions& options, Automaton& automaton,
              Lexemes& lexemes, Viability& viability, UniquenessTracker& uniqueness);

  // Returns the allowed lexemes, in no particular order and perhaps with duplicates.
  std::vector<TermId> List(const Frame& frame);
  // Returns the rest of the lexeme that leads to the cheapest completion.
  std::string CompleteLexeme(const Frame& frame, const CompletionCosts& completion_costs,
                             LexerState lexeme);
  // Returns the costs for a container opened in `outer`, given those of `outer` itself.
  CompletionCosts CompletionCostsInside(const Frame& outer,
                                        const CompletionCosts& completion_costs);
  // The frame's shapes that can take a value now, each with the value that it asks for.
  std::vector<Progress> AwaitingValue(const Frame& frame);
  // Whether the alphabet has the marks that the notation has in place of JSON's.
  bool CanWriteNotation() const;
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
  // Receives a lexeme and, if costs were asked for, the cost of finishing the container after it.
  using Visit = absl::FunctionRef<void(TermId, Cost)>;

  // The punctuation of one kind of container.
  struct Marks {
    TermId open = kNoText;
    TermId comma = kNoText;
    TermId close = kNoText;
    TermId close_empty = kNoText;  // The opening mark has taken the whitespace.
  };

  static size_t MarksIndex(Shape::Role role, bool is_object) {
    return 2 * static_cast<size_t>(role) + (is_object ? 1 : 0);
  }
  const Marks& MarksOf(ShapeId shape) const {
    return marks_[MarksIndex(form_.shapes[shape].role, form_.shapes[shape].is_object)];
  }
  bool WantsKey(const Frame& frame) const;
  // Returns the costs in bytes, which are computed on first use, or null once the budget is spent.
  Viability* Sizes();
  void ForEach(const Frame& frame, const Progress& progress, Viability* costs, Visit visit);
  void ForEachOfValue(const Frame& frame, const Progress& progress, Viability* costs, Visit visit);

  const NormalForm& form_;
  bool ends_in_key_order_;  // Among equally short keys, an ending takes the schema's first.
  Automaton& automaton_;
  Lexemes& lexemes_;
  Viability& viability_;
  UniquenessTracker& uniqueness_;
  TermId space_;
  TermId colon_;
  std::array<Marks, 6> marks_;      // By MarksIndex.
  std::optional<Viability> sizes_;  // Only endings need it.
};

}  // namespace lockstep::grammar
