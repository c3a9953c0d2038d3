#include "common/tokens/byte_pair_encoding.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "common/base/utf8.h"

namespace lockstep {
namespace {

uint64_t Pack(int32_t high, int32_t low) {
  return static_cast<uint64_t>(high) << 32 | static_cast<uint32_t>(low);
}

}  // namespace

BytePairEncoding::BytePairEncoding(std::span<const std::string> pieces, Options options)
    : options_(std::move(options)) {
  // Unless whole words or merged pairs are looked up by their text, only single bytes or characters
  // need to be indexed.
  const size_t max_size = options_.whole_words_first || options_.ranked_by_id ? SIZE_MAX
                          : options_.symbols_are_bytes                        ? 1
                                                                              : 4;
  for (const std::string& piece : pieces) {
    if (piece.size() <= max_size) piece_bytes_ += piece;
  }
  id_of_byte_.fill(kNoToken);
  size_t begin = 0;
  for (TokenId id = 0; id < std::ssize(pieces); ++id) {
    const size_t size = pieces[id].size();
    if (size == 0 || size > max_size) continue;
    if (size == 1) id_of_byte_[static_cast<uint8_t>(pieces[id][0])] = id;
    ids_[std::string_view(piece_bytes_).substr(begin, size)] = id;
    begin += size;
  }
}

void BytePairEncoding::AddMerge(TokenId left, TokenId right, TokenId merged) {
  merges_[Pack(left, right)] = {.rank = merge_count_++, .merged = merged};
}

TokenId BytePairEncoding::Find(std::string_view piece) const {
  if (piece.size() == 1) return id_of_byte_[static_cast<uint8_t>(piece[0])];
  const auto found = ids_.find(piece);
  return found == ids_.end() ? kNoToken : found->second;
}

std::vector<BytePairEncoding::Symbol> BytePairEncoding::FirstSymbols(std::string_view word) const {
  std::vector<Symbol> symbols;
  symbols.reserve(word.size() + 1);
  int32_t at = 0;
  const auto add = [&](TokenId id) {
    const auto index = static_cast<int32_t>(symbols.size());
    symbols.push_back({.id = id, .begin = at, .previous = index - 1, .next = index + 1});
  };
  const auto byte_token = [&](char byte) {
    return options_.byte_tokens.empty() ? kNoToken
                                        : options_.byte_tokens[static_cast<uint8_t>(byte)];
  };
  bool after_unknown = false;
  while (at < std::ssize(word)) {
    const int size = options_.symbols_are_bytes ? 1 : DecodeUtf8(word.substr(at)).size_bytes;
    const std::string_view symbol = word.substr(at, size);
    const bool fuse = std::exchange(after_unknown, false) && options_.fuse_unknown;
    if (const TokenId id = Find(symbol); id != kNoToken) {
      add(id);
    } else if (std::ranges::count(symbol, kNoToken, byte_token) == 0) {
      for (const char byte : symbol) add(byte_token(byte));
    } else if (options_.unknown != kNoToken) {
      if (!fuse) add(options_.unknown);
      after_unknown = true;
    }
    at += size;
  }
  add(kNoToken);
  return symbols;
}

std::optional<BytePairEncoding::Merge> BytePairEncoding::MergeAt(std::string_view word,
                                                                 std::span<const Symbol> symbols,
                                                                 int32_t left) const {
  if (left < 0 || symbols[left].id == kNoToken) return std::nullopt;
  const Symbol& first = symbols[left];
  const Symbol& second = symbols[first.next];
  if (second.id == kNoToken) return std::nullopt;
  if (options_.ranked_by_id) {
    const TokenId id = Find(word.substr(first.begin, symbols[second.next].begin - first.begin));
    return id == kNoToken ? std::nullopt : std::optional(Merge{.rank = id, .merged = id});
  }
  const auto found = merges_.find(Pack(first.id, second.id));
  return found == merges_.end() ? std::nullopt : std::optional(found->second);
}

void BytePairEncoding::Encode(std::string_view word, std::vector<TokenId>& ids) const {
  if (options_.whole_words_first || word.size() == 1) {
    if (const TokenId id = Find(word); id != kNoToken) {
      ids.push_back(id);
      return;
    }
  }
  std::vector<Symbol> symbols = FirstSymbols(word);
  // A min-heap ordered by rank and then by position. An entry whose pair has changed since it was
  // pushed is skipped when it is popped.
  std::priority_queue<uint64_t, std::vector<uint64_t>, std::greater<>> queue;
  const auto offer = [&](int32_t left) {
    if (const auto merge = MergeAt(word, symbols, left)) queue.push(Pack(merge->rank, left));
  };
  for (int32_t left = 0; left < std::ssize(symbols); ++left) offer(left);
  while (!queue.empty()) {
    const uint64_t entry = queue.top();
    queue.pop();
    const auto left = static_cast<int32_t>(entry);
    const std::optional<Merge> merge = MergeAt(word, symbols, left);
    if (!merge || Pack(merge->rank, left) != entry) continue;
    Symbol& first = symbols[left];
    Symbol& second = symbols[first.next];
    first.id = merge->merged;
    first.next = second.next;
    second.id = kNoToken;
    symbols[first.next].previous = left;
    offer(first.previous);
    offer(left);
  }
  for (int32_t at = 0; symbols[at].id != kNoToken; at = symbols[at].next) {
    ids.push_back(symbols[at].id);
  }
}

}  // namespace lockstep
