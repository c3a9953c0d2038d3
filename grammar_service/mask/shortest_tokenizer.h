// Cuts texts into the fewest tokens. Not thread-safe.
//
// The best cut from an offset on depends only on the text after it. One ending mostly differs from
// the last in its first bytes, so the cuts of a long text are kept, by their distance from its end.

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
  // The best way to spell the last so many bytes.
  struct Suffix {
    int32_t token_count = 0;
    TokenId first_token = TokenTrie::kNoToken;
    int32_t rest_size_bytes = 0;
  };

  void TokenizeReusingLast(std::string_view text, std::vector<TokenId>& tokens);
  Suffix BestTokenizationOf(std::string_view text) const;

  const TokenTrie& trie_;
  std::string text_;
  std::vector<Suffix> suffixes_;  // [size of the rest]
  // The tokens of `text_` from the last to the first, and the size of the rest that each starts.
  std::vector<TokenId> tokens_;
  std::vector<int32_t> rest_sizes_bytes_;
};

}  // namespace lockstep::grammar
