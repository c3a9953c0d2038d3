// The token trie with the bytes of each class merged into one edge. The classes are the lower-case
// letters, the capitals, the digits and the ranges of UTF-8; any other byte is a class of its own.
// So ` the` and ` fox` end at one node, and a pattern such as /[ \w]+/, which treats the bytes of a
// class alike, decides both in one visit. A large vocabulary's 400,000 nodes merge into a few
// thousand that such a pattern reaches. Immutable.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/mask/token_trie.h"

namespace lockstep::grammar {

class ClassTrie {
 public:
  struct Node {
    std::span<const TokenTrie::NodeId> members;  // The nodes of the token trie that it stands for.
    ByteSet bytes;                               // The members' last bytes.
    uint8_t plain_length = 0;                    // The greatest of theirs: see TokenTrie::Visit.
    std::span<const TokenId> tokens;             // The members' tokens.
    std::optional<TokenMask> dense_tokens;       // The same, if there are many.
    int32_t first_child = 0;
    int32_t child_count = 0;
  };

  explicit ClassTrie(const TokenTrie& trie);
  ClassTrie(const ClassTrie&) = delete;
  ClassTrie& operator=(const ClassTrie&) = delete;

  std::span<const Node> ChildrenOf(const Node& node) const {
    return std::span(nodes_).subspan(node.first_child, node.child_count);
  }
  // Returns the node that stands for this one alone, or null.
  const Node* UnmergedNodeOf(TokenTrie::NodeId member) const;

 private:
  void AddNode(const TokenTrie& trie, std::span<const TokenTrie::NodeId> members);

  std::vector<Node> nodes_;
  std::vector<TokenTrie::NodeId> members_;
  std::vector<TokenId> tokens_;
  absl::flat_hash_map<TokenTrie::NodeId, int32_t> alone_;
};

}  // namespace lockstep::grammar
