// The LALR(1) table of a grammar. A conflict is not an error: all its actions are kept, and Shifter
// follows each of them. Immutable.
//
// The grammar is augmented with a root rule, the start symbol followed by kEndOfText. A text is
// therefore complete exactly when kEndOfText can be shifted.

#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/grammar/grammar.h"

namespace lockstep::grammar {

using ParserState = int32_t;
inline constexpr ParserState kFirstParserState = 0;
inline constexpr ParserState kNoParserState = -1;

class LalrTable {
 public:
  struct Transition {
    Symbol symbol;
    ParserState target;
  };

  struct Reduction {
    bool AppliesBefore(Symbol terminal) const {
      return (lookaheads[terminal / 64] >> terminal % 64 & 1) != 0;
    }

    int32_t rule;  // Its index in the grammar.
    Symbol left;
    int32_t length;
    bool closes_frame;
    std::vector<uint64_t> lookaheads;  // A bit for each terminal.
    std::vector<ParserState> targets;  // Every state that it can lead to.
  };

  using Item = std::pair<int32_t, int32_t>;  // A rule, and how much of it has been read.

  struct State {
    std::vector<Item> kernel;             // Sorted.
    std::vector<Transition> transitions;  // By symbol.
    std::vector<Reduction> reductions;
    std::vector<Symbol> row;  // The terminals that have an action, in ascending order.
  };

  // Every rule of `grammar` must derive some text: see Grammar::Prune.
  static absl::StatusOr<LalrTable> Build(const Grammar& grammar, int64_t max_state_count,
                                         Budget& budget);

  int state_count() const { return static_cast<int>(states_.size()); }
  const State& operator[](ParserState state) const { return states_[state]; }
  // The grammar's rules, followed by the root rule.
  const std::vector<Rule>& rules() const { return rules_; }
  // Returns the target of the shift or goto, or kNoParserState.
  ParserState Next(ParserState state, Symbol symbol) const {
    const size_t column = int64_t{symbol} + nonterminal_count_;
    return column < symbol_count_ ? dense_targets_[state * symbol_count_ + column]
                                  : SearchTransitions(state, symbol);
  }
  // The symbol whose transition leads to the state, which must not be the first.
  Symbol LastSymbolOf(ParserState state) const {
    const auto [rule, read_count] = states_[state].kernel[0];
    return rules_[rule].right[read_count - 1];
  }
  // Every state that a shift of the terminal can lead to.
  const std::vector<ParserState>& StatesAfter(Symbol terminal) const {
    return states_after_[terminal];
  }

 private:
  class Builder;

  ParserState SearchTransitions(ParserState state, Symbol symbol) const;
  void TabulateTransitions(const Grammar& grammar, Budget& budget);

  std::vector<State> states_;
  std::vector<std::vector<ParserState>> states_after_;  // [terminal]
  // The transitions as [state, nonterminal_count_ + symbol]. A large table has no such columns.
  std::vector<int16_t> dense_targets_;
  size_t symbol_count_ = 0;
  int nonterminal_count_ = 0;
  std::vector<Rule> rules_;
};

}  // namespace lockstep::grammar
