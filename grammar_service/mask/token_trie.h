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
  };

  explicit TokenTrie(const Vocabulary& vocabulary);

  const Node& operator[](NodeId node) const { return nodes_[node]; }
  uint8_t byte(NodeId node) const { return bytes_[node]; }
  std::optional<NodeId> Child(NodeId node, uint8_t byte) const;
  // Returns false only if no token below the node has that byte after the node.
  bool MayHaveBelow(NodeId node, uint8_t byte) const {
    return byte != '"' || has_quote_below_[node] != 0;
  }
  std::span<const TokenId> TokensBelow(NodeId node) const {
    return std::span(sorted_tokens_).subspan(ranges_[node].first, ranges_[node].count);
  }
  // Returns the tokens that are runs of up to `length` characters of TextClass::kPlain, for a
  // length from 1 to kMaxPlainLength. Most tokens are such runs, and a lexeme such as `.{0,50}`
  // accepts them all at once.
  static constexpr int kMaxPlainLength = 24;
  const TokenMask& PlainTokens(int length) const { return plain_tokens_[length - 1]; }
  // Whether PlainTokens(length) includes every token at or below the node.
  bool HasOnlyPlainTokens(NodeId node, int length) const { return plain_lengths_[node] <= length; }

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

 private:
  using Entry = std::pair<std::string_view, TokenId>;

  struct Range {
    int32_t first = 0;
    int32_t count = 0;
  };

  void Build(std::span<const Entry> sorted);
  // Updates the subtree summaries for one token. `path` has the nodes of its proper prefixes, and
  // `last` is its own node.
  void NoteBelow(const Entry& token, std::span<const NodeId> path, NodeId last);

  std::vector<Node> nodes_;
  std::vector<uint8_t> bytes_;            // [node]
  std::vector<uint8_t> has_quote_below_;  // [node]
  std::vector<uint8_t> plain_lengths_;  // [node] The length of its longest token, if all are plain.
  std::vector<TokenMask> plain_tokens_;
  std::vector<Range> ranges_;  // [node] Among the sorted tokens.
  std::vector<TokenId> sorted_tokens_;
  std::vector<TokenId> spaced_tokens_;
  std::vector<std::pair<TokenId, TokenId>> duplicates_;  // The one in the trie, and another.
  ByteSet alphabet_;
  int max_depth_ = 0;
};

}  // namespace lockstep::grammar
