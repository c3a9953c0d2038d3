// A trie of the bytes of a vocabulary's text tokens. A node's children are contiguous and sorted by
// byte. Each node also summarizes its subtree, so that a mask can often accept the subtree without
// walking it. Immutable.

#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

#include "common/tokens/token_mask.h"
#include "common/tokens/vocabulary.h"
#include "grammar_service/regex/byte_set.h"
#include "grammar_service/regex/text_class.h"

namespace lockstep::grammar {

// What a token adds to a grammar's text. It is empty for a token that never counts as text.
std::string_view BytesForGrammars(const Vocabulary& vocabulary, TokenId token);

class TokenTrie {
 public:
  using NodeId = int32_t;
  static constexpr NodeId kRoot = 0;
  static constexpr TokenId kNoToken = -1;

  struct Node {
    NodeId end_child() const { return first_child + child_count; }

    TokenId token = kNoToken;  // The lowest id among the tokens that end here.
    NodeId first_child = 0;
    uint16_t child_count = 0;
    // These describe the suffixes below the node: their greatest size in bytes, capped at 255, and
    // the smallest class that has all their characters.
    uint8_t height = 0;
    TextClass class_below = TextClass::kLowerCase;
    uint8_t below_count = 0;       // Of nodes, capped at 255.
    uint32_t wide_index : 24 = 0;  // Only for the trie itself.
  };

  // A node in depth-first order, which is the quickest way through most of a subtree.
  struct Visit {
    TokenId token;
    NodeId node;
    int32_t below_count;  // The visits after this one that are in its subtree.
    uint16_t depth;       // The root's children have 0.
    uint8_t byte;
    uint8_t plain_length;  // PlainTokens of this length includes every token at or below it.
  };

  explicit TokenTrie(const Vocabulary& vocabulary);

  const Node& operator[](NodeId node) const { return nodes_[node]; }
  uint8_t byte(NodeId node) const { return bytes_[node]; }
  std::optional<NodeId> Child(NodeId node, uint8_t byte) const;
  // Calls visit(child, byte) for the children whose bytes are in the set.
  template <typename Visit>
  void ForEachChildIn(NodeId node, const ByteSet& bytes, Visit visit) const {
    const Node& parent = nodes_[node];
    if (parent.child_count > kMaxScannedChildCount) {
      const WideNode& wide = wide_nodes_[parent.wide_index];
      (bytes & wide.bytes).ForEach([&](uint8_t byte) {
        visit(parent.first_child + wide.ranks[byte], byte);
      });
      return;
    }
    for (NodeId child = parent.first_child, end = parent.end_child(); child < end; ++child) {
      if (bytes.Has(bytes_[child])) visit(child, bytes_[child]);
    }
  }
  // The bytes that follow the node in the tokens that have `byte` after it, and perhaps more.
  ByteSet BytesToward(NodeId node, uint8_t byte) const;
  // The node and all nodes below it. It must not be the root.
  std::span<const Visit> VisitsFrom(NodeId node) const {
    const Visit* first = &visits_[visit_indices_[node]];
    return {first, first + 1 + first->below_count};
  }
  std::span<const TokenId> TokensBelow(NodeId node) const {
    return std::span(sorted_tokens_).subspan(ranges_[node].first, ranges_[node].count);
  }
  // Returns the tokens that are runs of up to `length` characters of TextClass::kPlain, for a
  // length from 1 to kMaxPlainLength. Most tokens are such runs, and a lexeme such as `.{0,50}`
  // accepts them all at once.
  static constexpr int kMaxPlainLength = 24;
  const TokenMask& PlainTokens(int length) const { return plain_tokens_[length - 1]; }

  int token_count() const { return plain_tokens_[0].token_count(); }
  size_t node_count() const { return nodes_.size(); }
  int max_depth() const { return max_depth_; }

  // The bytes that are tokens by themselves. Any text made of them can be written after any token,
  // so there are no dead ends. A token with any other byte is not in the trie, and is never
  // allowed.
  const ByteSet& alphabet() const { return alphabet_; }
  // Every text token that starts with a space, whether or not it is in the trie.
  const std::vector<TokenId>& spaced_tokens() const { return spaced_tokens_; }

  // The trie holds only the lowest id among tokens with equal bytes. This copies its bit to the
  // rest.
  void CopyToDuplicates(TokenMask& mask) const;
  // The same for a list of tokens.
  void AddDuplicates(std::vector<TokenId>& tokens) const;

 private:
  using Entry = std::pair<std::string_view, TokenId>;

  struct Range {
    int32_t first = 0;
    int32_t count = 0;
  };

  // An index of a node's children, if it has too many to scan.
  static constexpr int kMaxScannedChildCount = 12;
  struct WideNode {
    ByteSet bytes;
    ByteSet toward_quote;
    std::array<uint8_t, 256> ranks;
  };

  void IndexWideNodes();
  void ListVisits();
  ByteSet FindBytesTowardQuote(NodeId node) const;
  void Build(std::span<const Entry> sorted);
  // Updates the subtree summaries for one token. `path` has the nodes of its proper prefixes, and
  // `last` is its own node.
  void NoteBelow(const Entry& token, std::span<const NodeId> path, NodeId last);

  std::vector<Node> nodes_;
  std::vector<uint8_t> bytes_;            // [node]
  std::vector<uint8_t> has_quote_below_;  // [node]
  std::vector<uint8_t> plain_lengths_;  // [node] The length of its longest token, if all are plain.
  std::vector<WideNode> wide_nodes_;
  std::vector<Visit> visits_;
  std::vector<int32_t> visit_indices_;  // [node]
  std::vector<TokenMask> plain_tokens_;
  std::vector<Range> ranges_;  // [node] Among the sorted tokens.
  std::vector<TokenId> sorted_tokens_;
  std::vector<TokenId> spaced_tokens_;
  std::vector<std::pair<TokenId, TokenId>> duplicates_;  // The one in the trie, and another.
  ByteSet alphabet_;
  int max_depth_ = 0;
};

}  // namespace lockstep::grammar
