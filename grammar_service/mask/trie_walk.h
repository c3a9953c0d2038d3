// Walks the token trie depth first with the recognizer, and collects the tokens whose bytes are all
// allowed. Not thread-safe.
//
// Stepping the recognizer at every trie node would be slow. So each set of parser configurations
// that the walk meets becomes a state of a small DFA, whose transitions are cached. Most trie nodes
// then cost one look-up. The states are kept for later masks until there are too many.

#pragma once

#include <cstdint>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/mask/mask_parts.h"
#include "grammar_service/mask/token_trie.h"
#include "grammar_service/parser/recognizer.h"
#include "grammar_service/regex/stable_vector.h"

namespace lockstep::grammar {

class TrieWalk {
  struct Entry;

 public:
  // A state of the walk, or null for the dead state. It is valid until Finish.
  using State = Entry*;

  TrieWalk(Recognizer& recognizer, const TokenTrie& trie) : recognizer_(recognizer), trie_(trie) {}

  // Call this after each mask.
  void Finish();

  // The memory of the states that are kept for later masks.
  size_t size_bytes() const { return 2 * entries_.size() * sizeof(Entry); }

  // Returns the state with exactly these continuations.
  State From(Continuations continuations);
  // Returns the state in which the configuration's lexeme has just ended.
  State AfterLexeme(const ParserConfig& config);
  // `state` must be a result of From or AfterLexeme.
  static const ParserConfigs& ConfigsAt(State state) { return state->continuations.configs; }

  // Adds the allowed tokens below `node`. `state` is the state after the node's byte.
  void AllowBelow(State state, TokenTrie::NodeId node, MaskParts& parts);
  // Adds the tokens of the group whose suffixes are allowed from `state`.
  void AllowSuffixes(State state, const LexemeTokens::Leaving& group, MaskParts& parts);

 private:
  struct Transition {
    ByteSet bytes;
    State next;
  };
  struct Entry {
    ParserConfigs configs;  // Their continuations are found when the first byte is tried.
    Continuations continuations;
    bool has_continuations = false;
    bool is_approximate = false;
    int64_t lowest_height = kUnbounded;
    ByteSet next_bytes;
    absl::InlinedVector<Transition, 2> transitions;
  };

  // Finds or creates the state for the configurations. Returns whether it is new.
  bool Find(const ParserConfigs& configs, int kind, State& state);
  // The state rejects every byte outside this set. The shifter counts the stack nodes that the
  // state depends on as read.
  const ByteSet& NextBytes(State state);
  State Next(State state, uint8_t byte) {
    for (const Transition& transition : state->transitions) {
      if (transition.bytes.Has(byte)) return transition.next;
    }
    return Discover(state, byte);
  }
  State Discover(State state, uint8_t byte);
  // Runs `work` for the state, and records how much of the stack it has read.
  template <typename Work>
  void RunFor(State state, Work work);
  // Adds the node's own token and the allowed tokens below it. `state` is the state after the node.
  void AllowFrom(State state, TokenTrie::NodeId node, MaskParts& parts);

  Recognizer& recognizer_;
  const TokenTrie& trie_;
  StableVector<Entry> entries_;
  absl::flat_hash_map<Fingerprint, State> states_;
};

}  // namespace lockstep::grammar
