// Decides, with the parser, which tokens of a lexeme cache entry are allowed on a stack. Not
// thread-safe.
//
// In a programming language, a whole mask depends on much of the stack, because of tokens such as
// `))`, and so seldom repeats. But most tokens are decided by the top node or two. So the results
// are remembered in layers. The layer of a stack's top n nodes holds the tokens that those nodes
// allow and fewer do not decide, and lists the groups that need still more nodes. On a new stack,
// only the groups that its deepest known layer lists are walked again.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "grammar_service/mask/trie_walk.h"

namespace lockstep::grammar {

class EntryWalk {
 public:
  EntryWalk(Recognizer& recognizer, TrieWalk& walk)
      : recognizer_(recognizer), lexer_(recognizer.automaton().lexer), walk_(walk) {}

  // Adds the allowed tokens of the entry's staying and leaving groups. `key` is the entry's in the
  // cache. The entry has only the suffixes that the lexeme's guards allow, but a relaxed terminal
  // or a schema's value starts under a weaker guard. If one may come next, this returns those of
  // its first bytes for which the entry lacks the suffixes.
  ByteSet Allow(const Fingerprint& key, const std::shared_ptr<const LexemeTokens>& entry,
                const ParserConfig& config, MaskParts& parts);

 private:
  // A group that is still to be decided.
  struct Task {
    int32_t group;
    LexerState state;  // After the group's witness.
    bool is_leaving = false;
    ByteSet bytes;  // If it is leaving: the first bytes of the suffixes that are undecided.
  };

  // An entry in the states of this lexer.
  struct BoundEntry {
    std::weak_ptr<const LexemeTokens> entry;
    int64_t id = 0;  // Its layers' key. An entry that is computed anew may order its groups anew.
    std::vector<Task> tasks;
    bool reads_blocks = false;  // Once a task has, the layers are only for one layout.
  };

  struct Layer {
    size_t size_bytes() const;

    std::vector<int32_t> staying_groups;
    std::vector<TokenId> tokens;
    ByteSet unguarded_bytes;
    std::vector<Task> tasks;
  };

  class NewLayers;

  // Null once the budget is spent.
  BoundEntry* Bind(const Fingerprint& key, const std::shared_ptr<const LexemeTokens>& entry,
                   LexerState state);
  // Returns false only if no token can leave the lexeme at `state`, which is of this group.
  bool MayLeave(LexerState state, const LexemeTokens::Leaving& group);
  void DecideStaying(const Task& task, const LexemeTokens::Staying& group,
                     const ParserConfig& config, NewLayers& layers);
  void DecideLeaving(const Task& task, const LexemeTokens::Leaving& group,
                     const ParserConfig& config, NewLayers& layers, MaskParts& parts);

  Recognizer& recognizer_;
  Lexer& lexer_;
  TrieWalk& walk_;
  int64_t last_id_ = 0;
  absl::node_hash_map<std::pair<Fingerprint, LexerState>, BoundEntry> bound_entries_;
  absl::node_hash_map<Fingerprint, Layer> layers_;
  MaskParts walked_;  // Scratch.
};

}  // namespace lockstep::grammar
