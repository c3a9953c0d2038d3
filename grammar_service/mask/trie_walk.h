// Walks the token trie depth first with the recognizer, and collects the tokens whose bytes are all
// allowed. Not thread-safe.
//
// Stepping the recognizer at every trie node would be slow. So each set of parser configurations
// that the walk meets becomes a state of a small DFA, whose transitions are cached. Most trie nodes
// then cost one look-up. The states are kept for later masks until there are too many.

#pragma once

#include <cstdint>
#include <optional>

#include "grammar_service/mask/mask_parts.h"
#include "grammar_service/mask/stack_memo.h"
#include "grammar_service/mask/token_trie.h"
#include "grammar_service/parser/recognizer.h"
#include "grammar_service/regex/fingerprint_map.h"
#include "grammar_service/regex/stable_vector.h"

namespace lockstep::grammar {

class TrieWalk {
  struct Entry;

 public:
  // A state of the walk, or null for the dead state. It is valid until Finish.
  using State = Entry*;

  TrieWalk(Recognizer& recognizer, const TokenTrie& trie)
      : recognizer_(recognizer), trie_(trie), subtrees_(recognizer) {}

  // Call this after each mask.
  void Finish();

  // The memory of the states that are kept for later masks.
  size_t size_bytes() const { return 2 * entries_.size() * sizeof(Entry); }

  // Returns the state with exactly these continuations.
  State From(Continuations continuations);
  // Returns the state in which the configuration's lexeme has just ended.
  State AfterLexeme(const ParserConfig& config);
  // `state` must be a result of From or AfterLexeme.
  static const ParserConfigs& ConfigsAt(State state) { return state->continuations->configs; }
  // The state rejects every byte outside this set.
  static const ByteSet& NextBytes(State state) { return state->next_bytes; }

  // Adds the allowed tokens below `node`. `state` is the state after the node's byte.
  void AllowBelow(State state, TokenTrie::NodeId node, MaskParts& parts);
  // Adds the tokens of the group whose suffixes are allowed from `state`.
  void AllowSuffixes(State state, const LexemeTokens::Leaving& group, MaskParts& parts);
  // The same for the suffixes that start with `byte`, which must be one of NextBytes.
  void AllowSuffixes(State state, const LexemeTokens::Leaving& group, uint8_t byte,
                     MaskParts& parts);

 private:
  // Equal configurations give different states, depending on how the state was reached.
  enum class Kind : uint8_t { kExact, kApproximate, kContinued, kEnded };
  // What a cached result has read of the stack.
  struct Reads {
    int64_t lowest_height = kUnbounded;
    bool has_blocks = false;  // See Indenter::block_read_count.
  };
  struct Transition {
    ByteSet bytes;
    State next;
    Reads reads;
  };
  struct Entry {
    ParserConfigs configs;
    // If there are `configs`, these are found only for a byte that may start a new lexeme. That
    // takes a shift, which is slow and makes the result depend on more of the stack.
    std::optional<Continuations> continuations;
    Reads reads;  // Of the continuations.
    bool is_approximate = false;
    ByteSet next_bytes;
    ByteSet shifting_bytes;  // Those of the next bytes that need the continuations.
    absl::InlinedVector<Transition, 2> transitions;
  };

  template <typename Work>
  Reads ReadsOf(Work work);
  void Note(const Reads& reads) {
    recognizer_.shifter().NoteRead(reads.lowest_height);
    if (reads.has_blocks) recognizer_.indenter().NoteBlocksRead();
  }
  // Finds or creates the state for the configurations. Returns whether it is new.
  bool Find(const ParserConfigs& configs, Kind kind, State& state);
  State Next(State state, uint8_t byte) {
    for (const Transition& transition : state->transitions) {
      if (!transition.bytes.Has(byte)) continue;
      Note(transition.reads);
      return transition.next;
    }
    return Discover(state, byte);
  }
  State Discover(State state, uint8_t byte);
  // Returns the state of configurations that have just taken a byte.
  State AfterByte(ParserConfigs configs, bool is_approximate);
  ByteSet NextBytesOf(const ParserConfigs& configs) const;
  // Adds the node's own token and the allowed tokens below it. `state` is the state after the node.
  void AllowFrom(State state, TokenTrie::NodeId node, MaskParts& parts);
  // AllowBelow, for a state with one configuration.
  void AllowBelowMemoized(State state, TokenTrie::NodeId node, MaskParts& parts);

  Recognizer& recognizer_;
  const TokenTrie& trie_;
  StackMemo<std::vector<TokenId>> subtrees_;
  int open_subtree_count_ = 0;  // The calls of AllowBelowMemoized that are walking.
  StableVector<Entry> entries_;
  FingerprintMap<State> states_;
};

}  // namespace lockstep::grammar
