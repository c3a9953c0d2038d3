// Byte-pair encoding (Sennrich et al., 2016) of one pre-tokenized word. Thread-safe once all merges
// have been added.
//
// The word starts as a list of single bytes or characters. The adjacent pair with the lowest merge
// rank, the leftmost on a tie, is merged repeatedly until no pair has a merge. For example, with
// the merges (l, o) and then (lo, w), "lower" goes from `l o w e r` to `lo w e r` to `low e r`. The
// symbols form a linked list and the candidate pairs wait in a heap, so n bytes take O(n log n)
// time.

#pragma once

#include <array>
#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/tokens/token_mask.h"

namespace lockstep {

inline constexpr TokenId kNoToken = -1;

class BytePairEncoding {
 public:
  struct Options {
    bool symbols_are_bytes = true;   // Otherwise a word starts out as characters.
    bool whole_words_first = false;  // A word that is a token is not merged up from its symbols.
    // As in tiktoken: a pair's rank is the id of the token that it forms.
    bool ranked_by_id = false;
    std::vector<TokenId> byte_tokens;  // [256] or empty: for a character that has no token.
    TokenId unknown = kNoToken;        // The last resort. Without it the symbol is dropped.
    bool fuse_unknown = false;
  };

  // `pieces` is indexed by id, and is empty for a token that text cannot reach.
  BytePairEncoding(std::span<const std::string> pieces, Options options);
  BytePairEncoding(const BytePairEncoding&) = delete;
  BytePairEncoding& operator=(const BytePairEncoding&) = delete;

  // Add merges in order of priority: each has a higher rank than those added before it.
  void AddMerge(TokenId left, TokenId right, TokenId merged);

  // Appends to `ids`. `word` must be shorter than 2 GiB.
  void Encode(std::string_view word, std::vector<TokenId>& ids) const;

 private:
  struct Merge {
    int32_t rank;
    TokenId merged;
  };

  // A node in the linked list of a word's tokens.
  struct Symbol {
    TokenId id;     // kNoToken once it has been merged into the previous symbol.
    int32_t begin;  // The byte offset in the word.
    int32_t previous;
    int32_t next;
  };

  TokenId Find(std::string_view piece) const;
  // Ends with a sentinel, which has no id.
  std::vector<Symbol> FirstSymbols(std::string_view word) const;
  std::optional<Merge> MergeAt(std::string_view word, std::span<const Symbol> symbols,
                               int32_t left) const;

  Options options_;
  std::string piece_bytes_;
  boost::unordered_flat_map<std::string_view, TokenId> ids_;  // Keys are views of `piece_bytes_`.
  std::array<TokenId, 256> id_of_byte_ = {};                  // `ids_` for pieces of one byte.
  boost::unordered_flat_map<uint64_t, Merge> merges_;
  int32_t merge_count_ = 0;
};

}  // namespace lockstep
