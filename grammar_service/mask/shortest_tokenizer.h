// Splits a text into the fewest tokens, to turn an ending into tokens. Not thread-safe.
//
// It uses dynamic programming from the end of the text: the best tokenization of a suffix is some
// token, followed by the best tokenization of what remains. Successive endings usually differ only
// in their first bytes, so the table is indexed by suffix length and reused for the suffix that a
// text shares with the previous one.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "grammar_service/mask/token_trie.h"

namespace lockstep::grammar {

class ShortestTokenizer {
 public:
  explicit ShortestTokenizer(const TokenTrie& trie) : trie_(trie) {}

  // Appends the tokens. The text must be within the trie's alphabet.
  void Tokenize(std::string_view text, std::vector<TokenId>& tokens);

  size_t size_bytes() const {
    return suffixes_.capacity() * (sizeof(Suffix) + 1) + 2 * sizeof(TokenId) * tokens_.capacity();
  }

 private:
  // The best tokenization of one suffix of the text.
  struct Suffix {
    int32_t token_count = 0;
    TokenId first_token = TokenTrie::kNoToken;
    int32_t rest_size_bytes = 0;
  };

  void TokenizeReusingLast(std::string_view text, std::vector<TokenId>& tokens);
  Suffix BestTokenizationOf(std::string_view text) const;

  const TokenTrie& trie_;
  std::string text_;
  std::vector<Suffix> suffixes_;  // [size of the suffix]
  // The tokens of `text_` in reverse order, and the size of the suffix that each of them starts.
  std::vector<TokenId> tokens_;
  std::vector<int32_t> rest_sizes_bytes_;
};

}  // namespace lockstep::grammar
