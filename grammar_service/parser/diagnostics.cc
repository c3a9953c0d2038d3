#include "grammar_service/parser/diagnostics.h"

#include <fmt/format.h>

#include <map>
#include <set>
#include <tuple>

#include "absl/container/flat_hash_set.h"
#include "grammar_service/parser/contextual_lexer.h"

namespace lockstep::grammar {
namespace {

constexpr size_t kMaxDescribedConflicts = 20;
constexpr size_t kMaxDescribedActions = 4;
constexpr Symbol kStartOfText = -1;

class RelaxedBoundaryFinder {
 public:
  RelaxedBoundaryFinder(const Grammar& grammar, const LalrTable& table, Automaton& automaton)
      : grammar_(grammar),
        table_(table),
        automaton_(automaton),
        contextual_lexer_(grammar, table, automaton) {}

  // For each terminal, or kStartOfText, those that are relaxed after it.
  std::map<Symbol, std::set<Symbol>> Find() {
    std::map<Symbol, std::set<Symbol>> relaxed;
    pending_.push_back({kStartOfText, kFirstParserState, kAnyText});
    while (!pending_.empty() && !automaton_.budget.spent()) {
      const auto [last, state, guard] = pending_.back();
      pending_.pop_back();
      const ContextualLexer::Boundary& boundary =
          contextual_lexer_.AfterTerminal(contextual_lexer_.Of(state), guard);
      for (const Symbol terminal : boundary.relaxed) relaxed[last].insert(terminal);
      for (const ContextualLexer::Start& start : boundary.starts) FollowLexeme(state, start);
      for (const Symbol terminal : table_[state].row) {
        const Terminal::Kind kind = grammar_.terminals[terminal].kind;
        if (kind == Terminal::Kind::kSpecialToken || kind == Terminal::Kind::kSchema)
          FollowShift(state, {terminal, kAnyText});
        if (kind == Terminal::Kind::kBlockMark && EndsLine(last))
          FollowShift(state, {terminal, guard});
      }
    }
    return relaxed;
  }

 private:
  struct LexemeBoundary {
    Symbol last;
    ParserState state;
    TermId guard;
  };

  bool EndsLine(Symbol last) const {
    return last == grammar_.indentation->newline || last == grammar_.indentation->dedent;
  }

  void FollowLexeme(ParserState state, ContextualLexer::Start first) {
    for (std::vector<ContextualLexer::Start> starts = {first}; !starts.empty();) {
      const ContextualLexer::Start start = starts.back();
      starts.pop_back();
      const ReachableEnds::SetId reachable_ends = automaton_.reachable_ends.Of(start.state);
      if (!seen_end_sets_.emplace(state, start.scanner, reachable_ends).second) continue;
      for (const LexemeEnd& end : automaton_.reachable_ends.Members(reachable_ends)) {
        if (end.label != kIgnoredLabel) {
          FollowShift(state, end);
          continue;
        }
        const auto& more = contextual_lexer_.AfterIgnored(start.scanner, end.guard).starts;
        starts.insert(starts.end(), more.begin(), more.end());
      }
    }
  }

  // Finds the states that can shift the terminal. `seen_ends_` shares the search between calls.
  void FollowShift(ParserState first, LexemeEnd end) {
    for (absl::InlinedVector<ParserState, 16> states = {first};
         !states.empty() && automaton_.budget.Spend();) {
      const ParserState state = states.back();
      states.pop_back();
      if (!seen_ends_.emplace(state, end).second) continue;
      const ParserState target = table_.Next(state, end.label);
      if (target != kNoParserState && seen_boundaries_.emplace(target, end.guard).second) {
        pending_.push_back({end.label, target, end.guard});
      }
      for (const LalrTable::Reduction& reduction : table_[state].reductions) {
        if (!reduction.AppliesBefore(end.label)) continue;
        states.insert(states.end(), reduction.targets.begin(), reduction.targets.end());
      }
    }
  }

  const Grammar& grammar_;
  const LalrTable& table_;
  Automaton& automaton_;
  ContextualLexer contextual_lexer_;
  std::vector<LexemeBoundary> pending_;
  absl::flat_hash_set<std::pair<ParserState, TermId>> seen_boundaries_;
  absl::flat_hash_set<std::tuple<ParserState, ScannerId, ReachableEnds::SetId>> seen_end_sets_;
  absl::flat_hash_set<std::pair<ParserState, LexemeEnd>> seen_ends_;
};

}  // namespace

void ReportConflicts(const Grammar& grammar, const LalrTable& table, Budget& budget,
                     CompileReport& report) {
  for (ParserState state = 0; state < table.state_count(); ++state) {
    const LalrTable::State& actions = table[state];
    if (!budget.Spend(actions.row.size() * actions.reductions.size() / 4)) return;
    for (const Symbol terminal : actions.row) {
      absl::InlinedVector<int32_t, 2> rules;
      for (const LalrTable::Reduction& reduction : actions.reductions) {
        if (reduction.AppliesBefore(terminal)) rules.push_back(reduction.rule);
      }
      const bool shifts = table.Next(state, terminal) != kNoParserState;
      if (rules.size() + (shifts ? 1 : 0) < 2) continue;
      ++report.conflict_count;
      if (report.conflicts.size() == kMaxDescribedConflicts) continue;
      std::vector<std::string> choices;
      if (shifts) choices.emplace_back("shift");
      for (size_t i = 0; i < std::min(rules.size(), kMaxDescribedActions); ++i) {
        choices.push_back(fmt::format("reduce `{}`", grammar.Describe(grammar.rules[rules[i]])));
      }
      report.conflicts.push_back(
          fmt::format("before {}: {}", grammar.NameOf(terminal), fmt::join(choices, " or ")));
    }
  }
}

void ReportRelaxedBoundaries(const Grammar& grammar, const LalrTable& table, Automaton& automaton,
                             CompileReport& report) {
  for (const auto& [last, terminals] : RelaxedBoundaryFinder(grammar, table, automaton).Find()) {
    std::vector<std::string_view> names;
    for (const Symbol terminal : terminals) names.push_back(grammar.NameOf(terminal));
    report.relaxed.push_back(fmt::format("between {} and {}",
                                         last == kStartOfText ? "the start" : grammar.NameOf(last),
                                         fmt::join(names, ", ")));
  }
}

}  // namespace lockstep::grammar
