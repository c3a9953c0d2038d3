// Finds the tokens that are matched by name, before byte-pair encoding sees the text.

#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/marked_text.h"
#include "common/tokens/token_mask.h"

namespace lockstep {

struct AddedToken {
  TokenId id = 0;
  std::string name;
  bool control = false;      // Never matched in a user's text.
  bool normalized = false;   // Matched after the normalizer, and not before.
  bool single_word = false;  // Not matched next to a letter or a digit.
  bool strip_left = false;   // Takes the whitespace on that side with it.
  bool strip_right = false;
};

// Thread-safe once filled.
class AddedTokenMatcher {
 public:
  // `spelling` is the token's name as it appears in the texts to be searched.
  void Add(std::string_view spelling, const AddedToken& token);

  // Appends the added tokens found in `text` to `ids`, preferring the leftmost and then the longest
  // match. The text before, between and after them is passed to `encode_text` in order. `markers`,
  // sorted by id, are treated as control tokens.
  absl::Status Split(const MarkedText& text, std::span<const TokenId> markers,
                     std::vector<TokenId>& ids,
                     const std::function<absl::Status(ByteRange)>& encode_text) const;

 private:
  static constexpr int kNone = -1;

  struct Match {
    const AddedToken* token = nullptr;
    size_t end = 0;
  };

  Match LongestMatch(const MarkedText& text, std::span<const TokenId> markers, size_t begin) const;

  std::vector<AddedToken> tokens_;
  std::vector<int> token_at_node_ = {kNone};           // A trie; node 0 is the root.
  boost::unordered_flat_map<uint64_t, int> children_;  // By node * 256 + byte.
};

}  // namespace lockstep
