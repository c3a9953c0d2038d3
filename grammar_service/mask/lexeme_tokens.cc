#include "grammar_service/mask/lexeme_tokens.h"

#include <algorithm>
#include <array>
#include <span>
#include <utility>

#include "grammar_service/mask/mask_union.h"

namespace lockstep::grammar {
namespace {

constexpr size_t kGroupSizeBytes = 256;

void SortSuffixes(const TokenTrie& trie, LexemeTokens::Leaving& group) {
  if (group.suffixes.empty()) return;
  std::array<int32_t, 256> next_slots = {};
  for (const TokenTrie::NodeId node : group.suffixes) {
    if (next_slots[trie.byte(node)]++ == 0) group.bytes.Add(trie.byte(node));
  }
  group.starts.reserve(group.bytes.Count() + 1);
  group.starts.push_back(0);
  group.bytes.ForEach([&](uint8_t byte) {
    const int32_t start = group.starts.back();
    group.starts.push_back(start + std::exchange(next_slots[byte], start));
  });
  std::vector<TokenTrie::NodeId> sorted(group.suffixes.size());
  for (const TokenTrie::NodeId node : group.suffixes) sorted[next_slots[trie.byte(node)]++] = node;
  group.suffixes = std::move(sorted);
}

}  // namespace

void LexemeTokens::Staying::Add(std::span<const TokenId> tokens, int token_count) {
  if (!dense && IsQuickerAsList(sparse.size() + tokens.size(), token_count)) {
    sparse.insert(sparse.end(), tokens.begin(), tokens.end());
    return;
  }
  if (!dense) Add(TokenMask(token_count));
  uint32_t* const words = dense->mutable_words().data();
  for (const uint32_t token : tokens) words[token / 32] |= 1U << token % 32;
}

void LexemeTokens::Staying::Add(const TokenMask& tokens) {
  if (dense) return AllowAll(tokens, *dense);
  dense = tokens;
  for (const TokenId token : std::exchange(sparse, {})) dense->Allow(token);
}

size_t LexemeTokens::Staying::size_bytes() const {
  return kGroupSizeBytes + sparse.capacity() * sizeof(TokenId) +
         (dense ? dense->words().size_bytes() : 0);
}

void LexemeTokens::Seal(const TokenTrie& trie) {
  std::erase_if(staying, [](const Staying& group) { return !group.dense && group.sparse.empty(); });
  size_bytes = kGroupSizeBytes + std::span(large_subtrees).size_bytes();
  for (Staying& group : staying) {
    group.fingerprint = Fingerprint::Of(group.dense ? std::as_bytes(group.dense->words())
                                                    : std::as_bytes(std::span(group.sparse)));
    size_bytes += group.size_bytes();
  }
  for (Leaving& group : leaving) {
    SortSuffixes(trie, group);
    size_bytes += kGroupSizeBytes + std::span(group.starts).size_bytes() +
                  std::span(group.suffixes).size_bytes();
  }
}

}  // namespace lockstep::grammar
