// Finds the cheapest run of terminals that takes a stack to the end of the text. A terminal costs
// the length of its shortest text. Not thread-safe.
//
// Ties go by rules and states, so the plan depends on no id that the order of earlier work decides.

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
  struct Seed {
    Stack stack;
    int64_t cost;
    int rank;  // Breaks ties.
  };
  struct Shift {
    Symbol terminal;
    ParserState state;  // The one that it leads to.
  };
  struct Plan {
    int rank;  // Of the seed that it starts from.
    int64_t cost;
    std::vector<Shift> shifts;  // The last is kEndOfText, unless the seed has shifted that.
  };

  // All must outlive the planner.
  CompletionPlanner(const Grammar& grammar, const LalrTable& table, Automaton& automaton);

  // There must be a seed.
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
