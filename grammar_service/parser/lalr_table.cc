#include "grammar_service/parser/lalr_table.h"

#include <algorithm>
#include <bit>
#include <deque>
#include <map>
#include <numeric>
#include <utility>

#include "absl/container/flat_hash_map.h"

namespace lockstep::grammar {
namespace {

using Bits = std::vector<uint64_t>;

// Returns whether `into` grew.
bool Include(const Bits& bits, Bits& into) {
  bool grew = false;
  for (size_t i = 0; i < bits.size(); ++i) {
    grew |= (bits[i] & ~into[i]) != 0;
    into[i] |= bits[i];
  }
  return grew;
}

void SetBit(Symbol terminal, Bits& bits) { bits[terminal / 64] |= uint64_t{1} << terminal % 64; }

}  // namespace

// Builds the LR(0) states, and then the lookaheads by propagating follow sets between gotos along
// the "reads" and "includes" relations (DeRemer and Pennello, "Efficient Computation of LALR(1)
// Look-Ahead Sets", 1982).
class LalrTable::Builder {
 public:
  Builder(const Grammar& grammar, Budget& budget)
      : rules_(grammar.rules),
        rules_of_(grammar.nonterminals.size()),
        word_count_((grammar.terminals.size() + 63) / 64),
        budget_(budget) {
    for (size_t i = 0; i < rules_.size(); ++i)
      rules_of_[FlipNonterminal(rules_[i].left)].push_back(i);
    rules_.push_back({.right = {grammar.start, kEndOfText}});
    FindNullables(grammar);
  }

  absl::StatusOr<LalrTable> Build(int64_t max_state_count) {
    RETURN_IF_ERROR(BuildStates(max_state_count));
    FindLookaheads();
    RETURN_IF_ERROR(budget_.status());
    for (State& state : table_.states_) ListRow(state);
    RETURN_IF_ERROR(budget_.status());
    table_.rules_ = std::move(rules_);
    return std::move(table_);
  }

 private:
  struct Goto {
    ParserState from;
    Transition transition;
    Bits follow;
  };
  using Dependents =
      std::vector<std::vector<int>>;  // [goto]: the gotos whose sets include its own.

  void FindNullables(Grammar grammar) {
    grammar.Prune(std::vector<bool>(grammar.terminals.size(), true));
    is_nullable_.resize(grammar.nonterminals.size());
    for (const Rule& rule : grammar.rules) is_nullable_[FlipNonterminal(rule.left)] = true;
  }
  bool IsNullable(Symbol symbol) const {
    return !IsTerminal(symbol) && is_nullable_[FlipNonterminal(symbol)];
  }

  absl::Status BuildStates(int64_t max_state_count) {
    const int32_t root_rule = rules_.size() - 1;
    std::deque<std::vector<Item>> kernels = {{{root_rule, 0}}};
    absl::flat_hash_map<std::vector<Item>, ParserState> ids;
    std::vector<ParserState> last_opened_in(rules_of_.size(), kNoParserState);
    for (ParserState id = 0; !kernels.empty(); ++id, kernels.pop_front()) {
      State& state = table_.states_.emplace_back();
      std::vector<Item>& items = kernels.front();
      state.kernel = items;
      std::map<Symbol, std::vector<Item>> successors;
      for (size_t i = 0; i < items.size(); ++i) {
        const auto [rule_index, dot] = items[i];
        const Rule& rule = rules_[rule_index];
        if (std::cmp_equal(dot, rule.right.size())) {
          if (rule_index == root_rule) continue;
          state.reductions.push_back({rule_index, rule.left, dot, rule.closes_frame, NoBits()});
          continue;
        }
        const Symbol next = rule.right[dot];
        successors[next].emplace_back(rule_index, dot + 1);
        if (!IsTerminal(next) && std::exchange(last_opened_in[FlipNonterminal(next)], id) != id) {
          for (const int32_t opened : rules_of_[FlipNonterminal(next)])
            items.emplace_back(opened, 0);
        }
      }
      for (auto& [symbol, kernel] : successors) {
        std::ranges::sort(kernel);
        const auto [entry, is_new] = ids.try_emplace(kernel, ids.size() + 1);
        if (is_new) kernels.push_back(std::move(kernel));
        state.transitions.push_back({symbol, entry->second});
      }
      if (!budget_.Spend(2 * items.size() + 8 * successors.size())) return budget_.status();
      if (std::cmp_greater_equal(ids.size(), max_state_count)) {
        return ResourceExhausted(
            "the grammar needs more than the limit of {} parser states (max_parser_states)",
            max_state_count);
      }
    }
    return absl::OkStatus();
  }

  Bits NoBits() { return Bits(budget_.Spend(2 + word_count_) ? word_count_ : 0); }

  // A state's gotos are its first transitions, since nonterminals are negative.
  int GotoIndex(ParserState state, Symbol nonterminal) const {
    const std::vector<Transition>& transitions = table_[state].transitions;
    return first_gotos_[state] +
           (std::ranges::lower_bound(transitions, nonterminal, {}, &Transition::symbol) -
            transitions.begin());
  }

  void FindLookaheads() {
    for (ParserState state = 0; state < table_.state_count(); ++state) {
      first_gotos_.push_back(gotos_.size());
      for (const Transition& transition : table_[state].transitions) {
        if (!IsTerminal(transition.symbol)) gotos_.push_back({state, transition, NoBits()});
      }
    }
    Propagate(ReadDirectly());
    Dependents included_in(gotos_.size());
    std::vector<std::pair<Reduction*, int>> lookbacks;
    for (size_t i = 0; i < gotos_.size() && !budget_.spent(); ++i) {
      for (const int32_t rule : rules_of_[FlipNonterminal(gotos_[i].transition.symbol)]) {
        lookbacks.emplace_back(&Trace(gotos_[i].from, rule, included_in[i]), i);
      }
    }
    Propagate(included_in);
    for (const auto& [reduction, index] : lookbacks) {
      if (!budget_.Spend(1 + word_count_ / 8)) return;
      Include(gotos_[index].follow, reduction->lookaheads);
      reduction->targets.push_back(gotos_[index].transition.target);
    }
  }

  // Gives each goto the terminals that can be shifted right after it. Returns the "reads" relation.
  Dependents ReadDirectly() {
    Dependents read_by(gotos_.size());
    for (size_t i = 0; i < gotos_.size(); ++i) {
      const ParserState target = gotos_[i].transition.target;
      if (!budget_.Spend(1 + table_[target].transitions.size() / 4)) break;
      for (const Transition& next : table_[target].transitions) {
        if (IsTerminal(next.symbol)) SetBit(next.symbol, gotos_[i].follow);
        if (IsNullable(next.symbol)) read_by[GotoIndex(target, next.symbol)].push_back(i);
      }
    }
    return read_by;
  }

  // Follows a rule from `state` to where it is reduced, listing the gotos that can end it.
  Reduction& Trace(ParserState state, int32_t rule, std::vector<int>& ending_gotos) {
    const size_t old_size = ending_gotos.size();
    for (const Symbol symbol : rules_[rule].right) {
      if (!IsNullable(symbol)) ending_gotos.resize(old_size);
      if (!IsTerminal(symbol)) ending_gotos.push_back(GotoIndex(state, symbol));
      state = table_.Next(state, symbol);
    }
    std::vector<Reduction>& reductions = table_.states_[state].reductions;
    budget_.Spend(1 + rules_[rule].right.size() + reductions.size() / 8);
    return *std::ranges::find(reductions, rule, &Reduction::rule);
  }

  void Propagate(const Dependents& dependents) {
    std::deque<int> pending(gotos_.size());
    std::iota(pending.begin(), pending.end(), 0);
    std::vector<bool> is_pending(gotos_.size(), true);
    for (; !pending.empty(); pending.pop_front()) {
      const int from = pending.front();
      if (!budget_.Spend(1 + dependents[from].size() * (4 + word_count_) / 8)) return;
      is_pending[from] = false;
      for (const int dependent : dependents[from]) {
        if (!Include(gotos_[from].follow, gotos_[dependent].follow) || is_pending[dependent])
          continue;
        is_pending[dependent] = true;
        pending.push_back(dependent);
      }
    }
  }

  void ListRow(State& state) {
    Bits row = NoBits();
    if (budget_.spent()) return;
    for (const Transition& transition : state.transitions) {
      if (IsTerminal(transition.symbol)) SetBit(transition.symbol, row);
    }
    for (Reduction& reduction : state.reductions) {
      Include(reduction.lookaheads, row);
      std::vector<ParserState>& targets = reduction.targets;
      std::ranges::sort(targets);
      targets = {targets.begin(), std::unique(targets.begin(), targets.end())};
    }
    for (size_t i = 0; i < row.size(); ++i) {
      for (uint64_t word = row[i]; word != 0; word &= word - 1) {
        state.row.push_back(i * 64 + std::countr_zero(word));
      }
    }
    budget_.Spend(state.row.size() / 2);
  }

  std::vector<Rule> rules_;  // The grammar's, then the root's.
  std::vector<std::vector<int32_t>> rules_of_;
  std::vector<bool> is_nullable_;
  size_t word_count_;
  Budget& budget_;
  LalrTable table_;
  std::vector<Goto> gotos_;
  std::vector<int> first_gotos_;  // [state]
};

absl::StatusOr<LalrTable> LalrTable::Build(const Grammar& grammar, int64_t max_state_count,
                                           Budget& budget) {
  ASSIGN_OR_RETURN(LalrTable table, Builder(grammar, budget).Build(max_state_count));
  table.TabulateTransitions(grammar, budget);
  RETURN_IF_ERROR(budget.status());
  return table;
}

void LalrTable::TabulateTransitions(const Grammar& grammar, Budget& budget) {
  states_after_.resize(grammar.terminals.size());
  for (ParserState state = kFirstParserState + 1; state < state_count(); ++state) {
    const Symbol last = LastSymbolOf(state);
    if (IsTerminal(last)) states_after_[last].push_back(state);
  }
  const size_t symbol_count = grammar.nonterminals.size() + grammar.terminals.size();
  constexpr size_t kMaxEntryCount = 1 << 19;
  if (states_.size() > INT16_MAX || states_.size() * symbol_count > kMaxEntryCount) return;
  symbol_count_ = symbol_count;
  nonterminal_count_ = static_cast<int>(grammar.nonterminals.size());
  dense_targets_.assign(states_.size() * symbol_count, kNoParserState);
  budget.Allocate(std::ssize(dense_targets_) * 2);
  for (size_t state = 0; state < states_.size(); ++state) {
    for (const auto& [symbol, target] : states_[state].transitions)
      dense_targets_[state * symbol_count + (nonterminal_count_ + symbol)] =
          static_cast<int16_t>(target);
  }
}

ParserState LalrTable::SearchTransitions(ParserState state, Symbol symbol) const {
  const std::vector<Transition>& transitions = states_[state].transitions;
  const auto found = std::ranges::lower_bound(transitions, symbol, {}, &Transition::symbol);
  return found != transitions.end() && found->symbol == symbol ? found->target : kNoParserState;
}

}  // namespace lockstep::grammar
