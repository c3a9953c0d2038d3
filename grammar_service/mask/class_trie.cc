#include "grammar_service/mask/class_trie.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "grammar_service/mask/mask_union.h"

namespace lockstep::grammar {
namespace {

// For each byte, the first of its class. The lead bytes of Unicode's spaces and line ends stand
// alone, since `.` and `\S` tell them from their neighbours.
constexpr auto kFirstOfClass = [] {
  constexpr std::pair<int, int> kRanges[] = {{'0', '9'},   {'A', 'Z'},   {'a', 'z'},
                                             {0x80, 0xBF}, {0xC3, 0xDF}, {0xE4, 0xEC}};
  std::array<uint8_t, 256> firsts = {};
  std::iota(firsts.begin(), firsts.end(), 0);
  for (const auto& [first, last] : kRanges) std::fill(&firsts[first], &firsts[last + 1], first);
  return firsts;
}();

}  // namespace

ClassTrie::ClassTrie(const TokenTrie& trie) {
  // The nodes point into these two, so they must never move.
  members_.reserve(trie.node_count());
  tokens_.reserve(trie.token_count());
  members_.push_back(TokenTrie::kRoot);
  nodes_.push_back({.members = members_});
  const auto class_of = [&](TokenTrie::NodeId node) { return kFirstOfClass[trie.byte(node)]; };
  for (int32_t id = 0; id < std::ssize(nodes_); ++id) {
    const auto old_count = std::ssize(members_);
    for (const TokenTrie::NodeId member : nodes_[id].members) {
      for (auto child = trie[member].first_child; child < trie[member].end_child(); ++child)
        members_.push_back(child);
    }
    std::ranges::sort(members_.begin() + old_count, members_.end(), {},
                      [&](TokenTrie::NodeId node) { return std::pair(class_of(node), node); });
    const auto first_child = static_cast<int32_t>(nodes_.size());
    for (auto first = members_.begin() + old_count; first != members_.end();) {
      const auto end =
          std::ranges::upper_bound(first, members_.end(), class_of(*first), {}, class_of);
      AddNode(trie, {std::exchange(first, end), end});
    }
    Node& node = nodes_[id];
    node.first_child = first_child;
    node.child_count = static_cast<int32_t>(nodes_.size()) - first_child;
    if (node.members.size() == 1 && node.child_count > 1) alone_[node.members[0]] = id;
  }
}

void ClassTrie::AddNode(const TokenTrie& trie, std::span<const TokenTrie::NodeId> members) {
  Node& node = nodes_.emplace_back(Node{.members = members});
  const size_t old_count = tokens_.size();
  for (const TokenTrie::NodeId member : members) {
    node.bytes.Add(trie.byte(member));
    node.plain_length = std::max(node.plain_length, trie.VisitsFrom(member)[0].plain_length);
    if (trie[member].token != TokenTrie::kNoToken) tokens_.push_back(trie[member].token);
  }
  node.tokens = std::span(tokens_).subspan(old_count);
  if (IsQuickerAsList(node.tokens.size(), trie.token_count())) return;
  node.dense_tokens.emplace(trie.token_count());
  for (const TokenId token : node.tokens) node.dense_tokens->Allow(token);
}

const ClassTrie::Node* ClassTrie::UnmergedNodeOf(TokenTrie::NodeId member) const {
  const auto found = alone_.find(member);
  return found == alone_.end() ? nullptr : &nodes_[found->second];
}

}  // namespace lockstep::grammar
