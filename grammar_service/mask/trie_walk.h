// Walks the token trie with the recognizer. Each set of readings that it meets becomes a place with
// transitions, so that most trie nodes cost one look-up. The next few masks find the same places.
// Not thread-safe.

#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/mask/mask_parts.h"
#include "grammar_service/mask/token_trie.h"
#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

class TrieWalk {
  struct Entry;

 public:
  // Null where no text can stand. It lasts until Finish.
  using State = Entry*;

  TrieWalk(Recognizer& recognizer, const TokenTrie& trie) : recognizer_(recognizer), trie_(trie) {}

  // Ends a mask. No result since the last call depends on a stack node below the returned height,
  // unless the shifter has noted it.
  int64_t Finish();

  // Of the places that are kept for the next masks.
  size_t size_bytes() const { return 2 * entries_.size() * sizeof(Entry); }

  // The place that goes on in just these ways.
  State From(Continuations continuations);
  // The place at which the reading's lexeme has ended.
  State AfterLexeme(const ParserConfig& config);
  // For a place that one of those two gave.
  static const ParserConfigs& ConfigsAt(State state) { return state->continuations.configs; }
  // Every other byte is refused there.
  const ByteSet& NextBytes(State state);

  // Allows each token that can be written at `place`, which stands after `node`.
  void AllowBelow(State state, TokenTrie::NodeId node, MaskParts& parts);
  // The same for the tokens through `nodes`, with `place` standing before their one byte.
  void AllowThrough(State state, uint8_t byte, std::span<const TokenTrie::NodeId> nodes,
                    MaskParts& parts);
  // Lists the tokens that `twin` may allow and `place` does not. It visits only the nodes where the
  // two differ, and if a `distinguishing_byte` is given, only tokens that hold it.
  void Compare(State superset, State state, TokenTrie::NodeId node,
               std::optional<uint8_t> distinguishing_byte, std::vector<TokenId>& lost,
               std::vector<TokenId>& unverified);

 private:
  struct Transition {
    ByteSet bytes;
    State next;
  };
  struct Entry {
    ParserConfigs configs;  // Opened when a byte is first tried.
    Continuations continuations;
    bool has_continuations = false;
    bool is_approximate = false;
    int64_t lowest_height = kUnbounded;
    ByteSet next_bytes;
    absl::InlinedVector<Transition, 2> transitions;
  };

  // Whether the place is new.
  bool Find(const ParserConfigs& configs, int kind, State& state);
  State Next(State state, uint8_t byte) {
    for (const Transition& transition : state->transitions) {
      if (transition.bytes.Has(byte)) return transition.next;
    }
    return Discover(state, byte);
  }
  State Discover(State state, uint8_t byte);
  void NoteHeight(State state);
  // `place` stands after `node`.
  void AllowFrom(State state, TokenTrie::NodeId node, MaskParts& parts);

  Recognizer& recognizer_;
  const TokenTrie& trie_;
  std::deque<Entry> entries_;
  absl::flat_hash_map<Fingerprint, State> states_;
  int64_t lowest_height_ = kUnbounded;
};

}  // namespace lockstep::grammar
