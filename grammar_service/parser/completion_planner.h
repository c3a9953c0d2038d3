// Finds the cheapest sequence of terminals that takes a parser stack to the end of the text. A
// terminal costs the length of its shortest text. Not thread-safe.
//
// The constructor finds the cheapest derivation of each nonterminal (Knuth, "A Generalization of
// Dijkstra's Algorithm", 1977). Find then runs Dijkstra's algorithm down the stack. Each edge
// finishes one kernel item of the top state, at the cost of the symbols after the dot, and reduces
// it. For `list: "[" items . "]"`, the edge costs one `]` and leads to the state after `list`.
//
// Ties are broken by rule and state numbers, so the plan does not depend on earlier calls.

#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "grammar_service/lexer/automaton.h"
#include "grammar_service/parser/lalr_table.h"
#include "grammar_service/parser/stack.h"

namespace lockstep::grammar {

class CompletionPlanner {
 public:
  // A stack to start from, with the cost of reaching it.
  struct Seed {
    Stack stack;
    int64_t cost;
    int rank;  // Breaks ties.
  };
  struct Shift {
    Symbol terminal;
    ParserState state;  // The state after the shift.
  };
  struct Plan {
    int rank;  // The rank of the seed that it starts from.
    int64_t cost;
    std::vector<Shift> shifts;  // The last is kEndOfText, unless the seed has shifted that.
  };

  // All must outlive the planner.
  CompletionPlanner(const Grammar& grammar, const LalrTable& table, Automaton& automaton);

  // `seeds` must not be empty.
  Plan Find(std::span<const Seed> seeds);

 private:
  int64_t CostOf(Symbol symbol) const {
    return IsTerminal(symbol) ? terminal_costs_[symbol] : yields_[FlipNonterminal(symbol)].cost;
  }
  int64_t CostOfRest(LalrTable::Item item) const;
  void AppendRest(ParserState state, LalrTable::Item item, std::vector<Shift>& shifts);

  struct Yield {
    int64_t cost = kUnbounded;
    int32_t rule = 0;
  };

  const LalrTable& table_;
  Budget& budget_;
  std::vector<int64_t> terminal_costs_;
  std::vector<Yield> yields_;  // [nonterminal]
};

}  // namespace lockstep::grammar
