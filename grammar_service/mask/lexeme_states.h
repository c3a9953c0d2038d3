// The lexer states that the tokens reach from one state, each with the groups of a LexemeTokens
// entry that it belongs to. It adds a group to the entry when it first meets a state of that group.
// It also proves that whole runs of characters stay in a group. Not thread-safe.

#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "grammar_service/mask/lexeme_tokens.h"

namespace lockstep::grammar {

class LexemeStates {
 public:
  static constexpr int kNoGroup = -1;

  struct State {
    LexerState id;
    int staying = kNoGroup;  // kNoGroup if the lexeme can never end.
    int leaving = kNoGroup;
    uint32_t* dense_words = nullptr;  // Of the staying group, once it is known to be dense.
    ByteSet live_bytes;
    ByteSet leaving_bytes;

    // The rest is only for LexemeStates.
    const State* source = nullptr;  // The state that it was first reached from, and by which byte.
    uint8_t source_byte = 0;
    // For each TextClass: all runs of up to `safe_counts` characters are known to stay in the
    // group, and the proof has failed for `unsafe_counts` characters.
    std::array<uint8_t, kTextClassCount> safe_counts = {};
    std::array<uint8_t, kTextClassCount> unsafe_counts = {};
    std::array<bool, kTextClassCount> has_asked_runs = {};
    std::array<uint8_t, 256> target_indices = {};  // Only for `known_bytes`.
    ByteSet known_bytes;
    absl::InlinedVector<std::pair<State*, ByteSet>, 3> targets;
  };

  LexemeStates(const LexemeTokens::Scope& scope, Automaton& automaton, const ByteSet& alphabet,
               LexemeTokens& tokens);

  State& start() { return states_[0]; }
  // With one candidate under kAnyMatch, a token that can stay need not also be recorded as leaving.
  bool has_one_candidate() const { return has_one_candidate_; }

  State& Next(State& state, uint8_t byte) {
    if (!state.live_bytes.Has(byte)) return dead_;
    if (!state.known_bytes.Has(byte)) AddTransition(state, byte);
    return *state.targets[state.target_indices[byte]].first;
  }
  State& Next(State& state, std::string_view bytes) {
    State* at = &state;
    for (const char byte : bytes) at = &Next(*at, static_cast<uint8_t>(byte));
    return *at;
  }
  // Returns the state that all the bytes lead to, or null if they differ. They must be live.
  State* NextOfAll(State& state, const ByteSet& bytes);
  // A text that leads from the start to the state.
  static std::string WitnessOf(const State& state);

  // Returns an n such that all runs of up to n characters of the class stay in the state's group,
  // as far as the term's structure shows it.
  int KnownRun(State& state, TextClass text_class);
  // Searches the states for a proof that all runs of up to `count` characters do.
  bool ProvesRun(State& state, TextClass text_class, int count);

 private:
  void AddTransition(State& state, uint8_t byte);
  void FindGroups(State& state);
  bool IsSafe(State& state, TextClass text_class, int count);
  bool AllLeadTo(State& state, std::span<const ByteSet> bytes,
                 absl::FunctionRef<bool(State&)> is_safe);

  Automaton& automaton_;
  const ByteSet& alphabet_;
  const ByteSet unguarded_bytes_;
  LexemeTokens& tokens_;
  const bool has_one_candidate_;
  size_t proof_state_count_ = 0;  // The states that IsSafe has added.
  size_t max_state_count_ = 0;    // The current call of IsSafe gives up at this many states.
  State dead_ = {kDeadState};
  StableVector<State> states_;
  absl::flat_hash_map<LexerState, State*> by_id_;
  absl::flat_hash_map<ReachableEnds::SetId, int> staying_;
  absl::flat_hash_map<Fingerprint, int> leaving_;
};

}  // namespace lockstep::grammar
