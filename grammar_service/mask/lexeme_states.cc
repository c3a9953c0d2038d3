#include "grammar_service/mask/lexeme_states.h"

#include <algorithm>
#include <utility>

namespace lockstep::grammar {
namespace {

// More than a state costs in time, so that the step limit also bounds memory.
constexpr int kStepsPerLexerState = 128;
// IsSafe tries all runs of characters, which can reach far more states than real tokens do.
constexpr size_t kMaxProofStateCount = 400;

ByteSet BytesThatMayFollow(std::span<const LexemeEnd> ends, Automaton& automaton) {
  ByteSet bytes;
  for (const LexemeEnd& end : ends) bytes |= automaton.deriver.NextBytes(end.guard);
  return bytes;
}

}  // namespace

LexemeStates::LexemeStates(const LexemeTokens::Scope& scope, Automaton& automaton,
                           const ByteSet& alphabet, LexemeTokens& tokens)
    : automaton_(automaton),
      alphabet_(alphabet),
      unguarded_bytes_(scope.unguarded_bytes),
      tokens_(tokens),
      has_one_candidate_(automaton.lexer.mode(scope.state) == Lexer::Mode::kAnyMatch &&
                         automaton.lexer.candidates(scope.state).size() == 1) {
  by_id_[kDeadState] = &dead_;
  states_.emplace_back(
      State{.id = scope.state, .live_bytes = automaton.lexer.next_bytes(scope.state)});
}

std::string LexemeStates::WitnessOf(const State& state) {
  std::string text;
  for (const State* at = &state; at->source != nullptr; at = at->source)
    text.push_back(static_cast<char>(at->source_byte));
  std::ranges::reverse(text);
  return text;
}

LexemeStates::State* LexemeStates::NextOfAll(State& state, const ByteSet& bytes) {
  State& next = Next(state, bytes.Lowest());
  const size_t index = state.target_indices[bytes.Lowest()];
  for (ByteSet left = bytes; !(left &= ~state.targets[index].second).empty();) {
    if (&Next(state, left.Lowest()) != &next) return nullptr;
  }
  return &next;
}

void LexemeStates::AddTransition(State& state, uint8_t byte) {
  const auto [bytes, id] = automaton_.lexer.TransitionOf(state.id, byte);
  State*& target = by_id_[id];
  if (target == nullptr) {
    automaton_.budget.Spend(kStepsPerLexerState);
    target = &states_.emplace_back(State{.id = id,
                                         .live_bytes = automaton_.lexer.next_bytes(id),
                                         .source = &state,
                                         .source_byte = byte});
    FindGroups(*target);
  }
  const size_t index =
      std::ranges::find(state.targets, target, &std::pair<State*, ByteSet>::first) -
      state.targets.begin();
  if (index == state.targets.size()) state.targets.emplace_back(target, ByteSet());
  const ByteSet added = bytes & ~state.known_bytes;
  if (index > 0) added.ForEach([&](uint8_t like) { state.target_indices[like] = index; });
  state.targets[index].second |= added;
  state.known_bytes |= added;
}

void LexemeStates::FindGroups(State& state) {
  const ReachableEnds::SetId reachable_ends = automaton_.reachable_ends.Of(state.id);
  if (reachable_ends == ReachableEnds::kNone) return;
  const auto [staying, is_new_staying] = staying_.try_emplace(reachable_ends, staying_.size());
  if (is_new_staying) tokens_.staying.push_back({WitnessOf(state)});
  state.staying = staying->second;

  const std::span<const LexemeEnd> ends = automaton_.lexer.ends(state.id);
  if (ends.empty()) return;
  const auto [leaving, is_new_leaving] =
      leaving_.try_emplace(Fingerprint::Of(std::as_bytes(ends)), leaving_.size());
  if (is_new_leaving) {
    tokens_.leaving.push_back({WitnessOf(state), BytesThatMayFollow(ends, automaton_)});
    tokens_.leaving.back().recorded_bytes |= unguarded_bytes_;
  }
  state.leaving = leaving->second;
  state.leaving_bytes = tokens_.leaving[state.leaving].recorded_bytes;
}

int LexemeStates::KnownRun(State& state, TextClass text_class) {
  const int index = static_cast<int>(text_class);
  uint8_t& count = state.safe_counts[index];
  if (has_one_candidate_ && !std::exchange(state.has_asked_runs[index], true)) {
    for (const Lexer::Candidate& only : automaton_.lexer.candidates(state.id))
      count = std::max<int>(count, automaton_.runs.Of(only.term, text_class));
  }
  return count;
}

bool LexemeStates::ProvesRun(State& state, TextClass text_class, int count) {
  const auto tracks = [&](const Lexer::Candidate& one) {
    return automaton_.terms[one.term].has_tracker;
  };
  // A tracker has hundreds of states inside the characters past ASCII, and tokens reach few.
  if (text_class >= TextClass::kWideLetters &&
      std::ranges::any_of(automaton_.lexer.candidates(state.id), tracks))
    return false;
  const size_t old_count = states_.size();
  max_state_count_ =
      old_count + kMaxProofStateCount - std::min(proof_state_count_, kMaxProofStateCount);
  const bool is_safe = IsSafe(state, text_class, count);
  proof_state_count_ += states_.size() - old_count;
  return is_safe;
}

// Whether every run of up to `count` characters stays inside the lexeme and in the state's group.
bool LexemeStates::IsSafe(State& state, TextClass text_class, int count) {
  uint8_t& safe_count = state.safe_counts[static_cast<int>(text_class)];
  uint8_t& unsafe_count = state.unsafe_counts[static_cast<int>(text_class)];
  if (count <= safe_count) return true;
  if ((unsafe_count != 0 && count >= unsafe_count) || states_.size() > max_state_count_)
    return false;
  bool only_loops = true;
  const auto is_safe = [&](State& next) {
    only_loops &= &next == &state;
    return &next == &state ||
           (next.staying == state.staying && IsSafe(next, text_class, count - 1));
  };
  for (const CharacterBytes& bytes : CharactersOf(text_class)) {
    if (AllLeadTo(state, bytes, is_safe)) continue;
    unsafe_count = count;
    return false;
  }
  safe_count = only_loops ? kLongestRun : std::max<int>(safe_count, count);
  return true;
}

bool LexemeStates::AllLeadTo(State& state, std::span<const ByteSet> bytes,
                             absl::FunctionRef<bool(State&)> is_safe) {
  if (bytes.empty()) return is_safe(state);
  ByteSet left = bytes[0] & alphabet_;
  if ((!has_one_candidate_ && !(left & state.leaving_bytes).empty()) || !automaton_.budget.Spend(2))
    return false;
  while (!left.empty()) {
    const uint8_t byte = left.Lowest();
    State& next = Next(state, byte);
    if (next.staying == kNoGroup || !AllLeadTo(next, bytes.subspan(1), is_safe)) return false;
    left &= ~state.targets[state.target_indices[byte]].second;
  }
  return true;
}

}  // namespace lockstep::grammar
