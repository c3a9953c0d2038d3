#include "grammar_service/lexer/reachable_ends.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <utility>

namespace lockstep::grammar {

ReachableEnds::ReachableEnds(Lexer& lexer, Budget& budget) : lexer_(lexer), budget_(budget) {
  Remember(kDeadState, Intern({}));
}

ReachableEnds::SetId ReachableEnds::Known(LexerState state) const {
  return std::cmp_less(state, set_of_state_.size()) ? set_of_state_[state] : kUnknown;
}

void ReachableEnds::Remember(LexerState state, SetId set) {
  if (std::cmp_less_equal(set_of_state_.size(), state)) set_of_state_.resize(state + 1, kUnknown);
  set_of_state_[state] = set;
}

ReachableEnds::SetId ReachableEnds::Intern(std::vector<LexemeEnd> ends) {
  budget_.Spend(3 + ends.size() / 2);
  std::ranges::sort(ends);
  ends.erase(std::unique(ends.begin(), ends.end()), ends.end());
  const auto [entry, is_new] =
      ids_.try_emplace(Fingerprint::Of(std::as_bytes(std::span(ends))), sets_.size());
  if (is_new) {
    budget_.Allocate(4 * sizeof(*entry) + ends.capacity() * sizeof(LexemeEnd));
    sets_.push_back(std::move(ends));
  }
  return entry->second;
}

ReachableEnds::SetId ReachableEnds::Unite(SetId first, SetId second) {
  if (first == second || second == kNone) return first;
  if (first == kNone) return second;
  budget_.Spend(1 + sets_[first].size() / 8);
  if (std::ranges::includes(sets_[first], sets_[second])) return first;
  std::vector<LexemeEnd> both;
  std::ranges::set_union(sets_[first], sets_[second], std::back_inserter(both));
  return Intern(std::move(both));
}

ReachableEnds::SetId ReachableEnds::Of(LexerState state) {
  if (Known(state) != kUnknown) return Known(state);
  if (const LexerState twin = lexer_.Uncounted(state); twin != state) {
    const SetId set = Of(twin);
    if (!budget_.spent()) Remember(state, set);
    return set;
  }
  if (lexer_.mode(state) == Lexer::Mode::kAnyMatch) {
    std::vector<LexemeEnd> ends(lexer_.ends(state).begin(), lexer_.ends(state).end());
    for (const Lexer::Candidate& candidate : lexer_.candidates(state)) {
      ends.push_back({candidate.label, candidate.condition});
    }
    Remember(state, Intern(std::move(ends)));
  } else {
    Explore(state);
  }
  return budget_.spent() ? kNone : Known(state);
}

void ReachableEnds::Explore(LexerState start) {
  struct Found {
    LexerState state;
    SetId set = kNone;
    std::vector<int> sources;  // Indices of the found states that step to this one.
  };
  std::vector<Found> found = {{start}};
  absl::flat_hash_map<LexerState, int> indices = {{start, 0}};
  std::set<int> changed;
  for (int i = 0; std::cmp_less(i, found.size()); ++i) {
    const LexerState state = found[i].state;
    std::vector<LexemeEnd> ends(lexer_.ends(state).begin(), lexer_.ends(state).end());
    absl::flat_hash_set<SetId> known_sets = {kNone};
    for (const uint8_t byte : lexer_.DistinctBytes(state)) {
      const LexerState next = lexer_.Uncounted(lexer_.Compute(state, byte));
      if (const SetId set = Known(next); set != kUnknown) {
        if (known_sets.insert(set).second) std::ranges::copy(sets_[set], std::back_inserter(ends));
        continue;
      }
      const auto [entry, is_new] = indices.try_emplace(next, found.size());
      if (is_new) found.push_back({next});
      std::vector<int>& sources = found[entry->second].sources;
      if (sources.empty() || sources.back() != i) sources.push_back(i);
    }
    found[i].set = Intern(std::move(ends));
    changed.insert(changed.end(), i);
    if (budget_.spent()) return;
  }
  // The states found last go first, so that most sets are complete before they are propagated.
  while (!changed.empty()) {
    const Found& target = found[changed.extract(std::prev(changed.end())).value()];
    for (const int source : target.sources) {
      const SetId united = Unite(found[source].set, target.set);
      if (std::exchange(found[source].set, united) != united) changed.insert(source);
    }
    if (!budget_.Spend(target.sources.size())) return;
  }
  for (const Found& one : found) Remember(one.state, one.set);
}

}  // namespace lockstep::grammar
