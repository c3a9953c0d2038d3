#include "grammar_service/mask/token_trie.h"

#include <algorithm>

#include "grammar_service/mask/mask_union.h"
#include "grammar_service/regex/char_set.h"

namespace lockstep::grammar {

std::string_view BytesForGrammars(const Vocabulary& vocabulary, TokenId token) {
  if (token == vocabulary.string_delimiter()) return kStringDelimiterByte;
  if (vocabulary.kind(token) != TokenKind::kText) return {};
  const std::string_view bytes = vocabulary.bytes(token);
  const bool passes_for_delimiter =
      vocabulary.string_delimiter() && bytes.find(kStringDelimiterByte) != std::string_view::npos;
  return passes_for_delimiter ? std::string_view() : bytes;
}

TokenTrie::TokenTrie(const Vocabulary& vocabulary) {
  std::vector<Entry> tokens;
  for (TokenId token = 0; token < vocabulary.token_count(); ++token) {
    const std::string_view bytes = BytesForGrammars(vocabulary, token);
    if (bytes.empty()) continue;
    tokens.emplace_back(bytes, token);
    if (bytes.size() == 1) alphabet_.Add(bytes[0]);
    if (bytes.starts_with(' ')) spaced_tokens_.push_back(token);
  }
  std::erase_if(tokens, [&](const Entry& token) {
    return !std::ranges::all_of(token.first, [&](char byte) { return alphabet_.Has(byte); });
  });
  std::ranges::sort(tokens);
  std::vector<Entry> distinct;
  for (const Entry& token : tokens) {
    if (!distinct.empty() && distinct.back().first == token.first) {
      duplicates_.emplace_back(distinct.back().second, token.second);
    } else {
      distinct.push_back(token);
      sorted_tokens_.push_back(token.second);
    }
  }
  std::ranges::sort(duplicates_);
  plain_tokens_.resize(kMaxPlainLength, TokenMask(vocabulary.token_count()));
  Build(distinct);
  IndexWideNodes();
  ListVisits();
  for (size_t i = 1; i < plain_tokens_.size(); ++i)
    AllowAll(plain_tokens_[i - 1], plain_tokens_[i]);
}

void TokenTrie::NoteBelow(const Entry& token, std::span<const NodeId> path, NodeId last) {
  const std::string_view text = token.first;
  max_depth_ = std::max<int>(max_depth_, text.size());
  TextClass rest = TextClass::kLowerCase;  // From the last whole character on.
  bool has_quote = false;
  for (size_t at = text.size(), end = at; at-- > 0;) {
    const bool is_inside = (text[at] & 0xC0) == 0x80;
    if (!is_inside) rest = std::max(rest, ClassOfCharacter(text.substr(at, end - at)));
    if (!is_inside) end = at;
    has_quote |= text[at] == '"';
    Node& node = nodes_[path[at]];
    node.height = std::clamp<size_t>(text.size() - at, node.height, UINT8_MAX);
    node.class_below = std::max(node.class_below, is_inside ? TextClass::kAny : rest);
    if (has_quote) has_quote_below_[path[at]] = 1;
  }
  const bool is_plain = rest != TextClass::kAny && (text[0] & 0xC0) != 0x80;
  const int64_t length = is_plain ? std::min<int64_t>(CharacterCount(text), UINT8_MAX) : UINT8_MAX;
  if (length <= kMaxPlainLength) plain_tokens_[length - 1].Allow(token.second);
  plain_lengths_[last] = length;
  for (const NodeId node : path)
    plain_lengths_[node] = std::max<int64_t>(plain_lengths_[node], length);
}

// Depth first, so that a subtree's nodes lie close together.
void TokenTrie::Build(std::span<const Entry> sorted) {
  size_t node_count = 1;
  std::string_view previous;
  for (const auto& [text, token] : sorted) {
    node_count += text.end() - std::ranges::mismatch(std::exchange(previous, text), text).in2;
  }
  nodes_.resize(node_count);
  bytes_.resize(node_count);
  has_quote_below_.resize(node_count);
  plain_lengths_.resize(node_count);
  ranges_.resize(node_count);
  ranges_[kRoot].count = static_cast<int32_t>(sorted.size());

  NodeId next_id = 1;
  std::vector<NodeId> path;
  for (std::vector<std::pair<NodeId, size_t>> pending = {{kRoot, 0}}; !pending.empty();) {
    const auto [id, depth] = pending.back();
    pending.pop_back();
    path.resize(depth);
    path.push_back(id);
    nodes_[id].first_child = next_id;
    const int32_t end = ranges_[id].first + ranges_[id].count;
    for (int32_t at = ranges_[id].first; at < end; ++next_id) {
      const char byte = sorted[at].first[depth];
      bytes_[next_id] = byte;
      if (sorted[at].first.size() == depth + 1) {
        NoteBelow(sorted[at], path, next_id);
        nodes_[next_id].token = sorted[at++].second;
      }
      ranges_[next_id].first = at;
      while (at < end && sorted[at].first[depth] == byte) ++at;
      ranges_[next_id].count = at - ranges_[next_id].first;
    }
    nodes_[id].child_count = next_id - nodes_[id].first_child;
    for (NodeId child = next_id; child-- > nodes_[id].first_child;)
      pending.emplace_back(child, depth + 1);
  }
}

void TokenTrie::ListVisits() {
  visits_.resize(nodes_.size());
  visit_indices_.resize(nodes_.size());
  std::vector<int32_t> below_counts(nodes_.size());
  // A node's children have higher ids than it has.
  for (auto id = static_cast<NodeId>(nodes_.size()); id-- > 0;) {
    for (NodeId child = nodes_[id].first_child; child < nodes_[id].end_child(); ++child)
      below_counts[id] += 1 + below_counts[child];
    nodes_[id].below_count = std::min<int>(below_counts[id], UINT8_MAX);
  }
  for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
    const auto depth =
        static_cast<uint16_t>(id == kRoot ? 0 : visits_[visit_indices_[id]].depth + 1);
    int32_t index = visit_indices_[id] + 1;
    for (NodeId child = nodes_[id].first_child; child < nodes_[id].end_child(); ++child) {
      visit_indices_[child] = index;
      visits_[index] = {nodes_[child].token,  child, below_counts[child], depth, bytes_[child],
                        plain_lengths_[child]};
      index += 1 + below_counts[child];
    }
  }
}

void TokenTrie::IndexWideNodes() {
  for (NodeId id = 0; id < std::ssize(nodes_); ++id) {
    Node& node = nodes_[id];
    if (node.child_count <= kMaxScannedChildCount) continue;
    node.wide_index = wide_nodes_.size();
    WideNode& wide = wide_nodes_.emplace_back(WideNode{.toward_quote = FindBytesTowardQuote(id)});
    for (int rank = 0; rank < node.child_count; ++rank) {
      wide.bytes.Add(bytes_[node.first_child + rank]);
      wide.ranks[bytes_[node.first_child + rank]] = rank;
    }
  }
}

ByteSet TokenTrie::FindBytesTowardQuote(NodeId node) const {
  ByteSet bytes;
  for (NodeId child = nodes_[node].first_child; child < nodes_[node].end_child(); ++child) {
    if (bytes_[child] == '"' || has_quote_below_[child] != 0) bytes.Add(bytes_[child]);
  }
  return bytes;
}

ByteSet TokenTrie::BytesToward(NodeId node, uint8_t byte) const {
  if (byte != '"') return ByteSet::All();
  const bool is_wide = nodes_[node].child_count > kMaxScannedChildCount;
  return is_wide ? wide_nodes_[nodes_[node].wide_index].toward_quote : FindBytesTowardQuote(node);
}

std::optional<TokenTrie::NodeId> TokenTrie::Child(NodeId node, uint8_t byte) const {
  const auto bytes = std::span(bytes_).subspan(nodes_[node].first_child, nodes_[node].child_count);
  const auto child = std::ranges::lower_bound(bytes, byte);
  if (child == bytes.end() || *child != byte) return std::nullopt;
  return nodes_[node].first_child + static_cast<NodeId>(child - bytes.begin());
}

void TokenTrie::AddDuplicates(std::vector<TokenId>& tokens) const {
  for (size_t i = 0, count = tokens.size(); i < count && !duplicates_.empty(); ++i) {
    for (const auto& [original, duplicate] : std::ranges::equal_range(
             duplicates_, tokens[i], {}, &std::pair<TokenId, TokenId>::first)) {
      tokens.push_back(duplicate);
    }
  }
}

void TokenTrie::CopyToDuplicates(TokenMask& mask) const {
  for (const auto& [original, duplicate] : duplicates_) {
    mask.Allows(original) ? mask.Allow(duplicate) : mask.Forbid(duplicate);
  }
}

}  // namespace lockstep::grammar
