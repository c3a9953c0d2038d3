#include "grammar_service/parser/completion_planner.h"

#include <algorithm>
#include <queue>
#include <tuple>

#include "absl/container/flat_hash_set.h"

namespace lockstep::grammar {
namespace {

int64_t Sum(int64_t first, int64_t second) {
  return first == kUnbounded || second == kUnbounded ? kUnbounded
                                                     : std::min(first + second, kUnbounded / 2);
}

// The nodes that lie `distance` below `top`.
std::vector<const StackNode*> Below(const StackNode* top, int distance, Budget& budget) {
  std::vector<const StackNode*> nodes = {top};
  for (; distance > 0 && budget.Spend(nodes.size()); --distance) {
    std::vector<const StackNode*> parents;
    for (const StackNode* node : nodes) {
      for (const Stack& parent : node->parents) parents.push_back(parent.get());
    }
    std::ranges::sort(parents);
    nodes.assign(parents.begin(), std::unique(parents.begin(), parents.end()));
  }
  return budget.spent() ? std::vector<const StackNode*>() : nodes;
}

}  // namespace

CompletionPlanner::CompletionPlanner(const Grammar& grammar, const LalrTable& table,
                                     Automaton& automaton)
    : table_(table), budget_(automaton.budget), yields_(grammar.nonterminals.size()) {
  for (const Terminal& terminal : grammar.terminals) {
    const int32_t length = terminal.kind == Terminal::Kind::kText
                               ? automaton.terms[automaton.Import(terminal.term)].min_length
                               : 1;
    terminal_costs_.push_back(std::max(length, 1));
  }
  const std::vector<Rule>& rules = table.rules();
  std::vector<std::vector<int32_t>> users(yields_.size());
  // The rules whose nonterminals all have a known cost, as pairs of cost and rule, cheapest first.
  std::priority_queue<std::pair<int64_t, int32_t>, std::vector<std::pair<int64_t, int32_t>>,
                      std::greater<>>
      ready;
  std::vector<int32_t> unknown_counts(rules.size());
  for (int32_t rule = 0; rule + 1 < std::ssize(rules); ++rule) {
    for (const Symbol symbol : rules[rule].right) {
      if (IsTerminal(symbol)) continue;
      users[FlipNonterminal(symbol)].push_back(rule);
      ++unknown_counts[rule];
    }
    if (unknown_counts[rule] == 0) ready.emplace(CostOfRest({rule, 0}), rule);
  }
  while (!ready.empty()) {
    const auto [cost, rule] = ready.top();
    ready.pop();
    const int32_t left = FlipNonterminal(rules[rule].left);
    if (yields_[left].cost != kUnbounded) continue;
    yields_[left] = {cost, rule};
    for (const int32_t user : users[left]) {
      if (--unknown_counts[user] == 0) ready.emplace(CostOfRest({user, 0}), user);
    }
  }
}

int64_t CompletionPlanner::CostOfRest(LalrTable::Item item) const {
  const std::vector<Symbol>& right = table_.rules()[item.first].right;
  int64_t cost = 0;
  for (size_t i = item.second; i < right.size(); ++i) cost = Sum(cost, CostOf(right[i]));
  return cost;
}

void CompletionPlanner::AppendRest(ParserState state, LalrTable::Item item,
                                   std::vector<Shift>& shifts) {
  for (std::vector<std::pair<ParserState, LalrTable::Item>> open = {{state, item}};
       !open.empty() && budget_.Spend(4);) {
    auto& [at, dotted] = open.back();
    const std::vector<Symbol>& right = table_.rules()[dotted.first].right;
    if (dotted.second == std::ssize(right)) {
      open.pop_back();
      continue;
    }
    const Symbol symbol = right[dotted.second++];
    const ParserState before = std::exchange(at, table_.Next(at, symbol));
    if (IsTerminal(symbol)) {
      shifts.push_back({symbol, at});
    } else if (CostOf(symbol) > 0) {
      open.emplace_back(before, LalrTable::Item(yields_[FlipNonterminal(symbol)].rule, 0));
    }
  }
}

CompletionPlanner::Plan CompletionPlanner::Find(std::span<const Seed> seeds) {
  // A stack with `state` on top. For a seed, `node` is that top. Otherwise `node` is just below it.
  struct SearchNode {
    auto Order() const { return std::tie(cost, parent_rank, item, state); }
    bool operator<(const SearchNode& other) const { return Order() > other.Order(); }

    int64_t cost;
    int64_t parent_rank;
    LalrTable::Item item;  // The item that was finished to get here.
    ParserState state;     // kNoParserState at the end.
    const StackNode* node;
    int64_t parent = -1;  // An index into `settled`, or -1 for a seed.
  };
  std::priority_queue<SearchNode> open;
  int64_t rank = 0;
  for (const Seed& seed : seeds) {
    open.push({seed.cost, seed.rank, {}, seed.stack->state, seed.stack.get()});
    rank = std::max<int64_t>(rank, seed.rank);
  }
  const int32_t root_rule = std::ssize(table_.rules()) - 1;
  std::vector<SearchNode> settled;
  absl::flat_hash_set<std::pair<const StackNode*, ParserState>> seen;
  while (!open.empty() && budget_.Spend(10) && open.top().state != kNoParserState) {
    const SearchNode current = open.top();
    open.pop();
    const bool is_seed = current.parent < 0;
    if (!is_seed && !seen.emplace(current.node, current.state).second) continue;
    if (settled.empty() || settled.back().Order() != current.Order()) ++rank;
    settled.push_back(current);
    for (const LalrTable::Item& item : table_[current.state].kernel) {
      SearchNode next = {Sum(current.cost, CostOfRest(item)),
                         rank,
                         item,
                         kNoParserState,
                         nullptr,
                         std::ssize(settled) - 1};
      if (item.first == root_rule) {
        open.push(next);
        continue;
      }
      for (const StackNode* base : Below(current.node, item.second - (is_seed ? 0 : 1), budget_)) {
        next.node = base;
        next.state = table_.Next(base->state, table_.rules()[item.first].left);
        open.push(next);
      }
    }
  }
  if (open.empty() || budget_.spent()) return {};

  std::vector<const SearchNode*> path = {&open.top()};
  while (path.back()->parent >= 0) path.push_back(&settled[path.back()->parent]);
  Plan plan = {.rank = static_cast<int>(path.back()->parent_rank), .cost = open.top().cost};
  for (size_t i = path.size() - 1; i > 0; --i)
    AppendRest(path[i]->state, path[i - 1]->item, plan.shifts);
  return plan;
}

}  // namespace lockstep::grammar
