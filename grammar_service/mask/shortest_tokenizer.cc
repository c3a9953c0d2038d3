#include "grammar_service/mask/shortest_tokenizer.h"

#include <algorithm>
#include <limits>
#include <optional>

namespace lockstep::grammar {
namespace {

// A text shorter than this, such as the one after a special token, does not evict a long one.
constexpr size_t kMinKeptSizeBytes = 64;

size_t SharedEndSize(std::string_view first, std::string_view second) {
  size_t size = 0;
  for (size_t step : {256, 1}) {
    while (size + step <= std::min(first.size(), second.size()) &&
           first.substr(first.size() - size - step, step) ==
               second.substr(second.size() - size - step, step)) {
      size += step;
    }
  }
  return size;
}

}  // namespace

void ShortestTokenizer::Tokenize(std::string_view text, std::vector<TokenId>& tokens) {
  if (text.size() < kMinKeptSizeBytes && text_.size() >= kMinKeptSizeBytes)
    return ShortestTokenizer(trie_).TokenizeReusingLast(text, tokens);
  TokenizeReusingLast(text, tokens);
}

ShortestTokenizer::Suffix ShortestTokenizer::BestTokenizationOf(std::string_view text) const {
  Suffix best = {.token_count = std::numeric_limits<int32_t>::max()};
  std::optional<TokenTrie::NodeId> node = TokenTrie::kRoot;
  for (auto rest = static_cast<int32_t>(text.size()); rest-- > 0;) {
    node = trie_.Child(*node, text[text.size() - rest - 1]);
    if (!node) break;
    const TokenId token = trie_[*node].token;
    if (token != TokenTrie::kNoToken && suffixes_[rest].token_count < best.token_count)
      best = {suffixes_[rest].token_count + 1, token, rest};
  }
  return best;
}

void ShortestTokenizer::TokenizeReusingLast(std::string_view text, std::vector<TokenId>& tokens) {
  const size_t shared_size = SharedEndSize(text, text_);
  text_ = text;
  suffixes_.resize(shared_size + 1);
  while (suffixes_.size() <= text.size())
    suffixes_.push_back(BestTokenizationOf(text.substr(text.size() - suffixes_.size())));

  const size_t token_count = suffixes_.back().token_count;
  tokens_.resize(token_count);
  rest_sizes_bytes_.resize(token_count);
  // Once a token boundary coincides with one of the previous text, the remaining tokens are the
  // same.
  auto rest = static_cast<int32_t>(text.size());
  for (size_t i = token_count; i-- > 0; rest = suffixes_[rest].rest_size_bytes) {
    if (rest_sizes_bytes_[i] == rest && static_cast<size_t>(rest) <= shared_size) break;
    rest_sizes_bytes_[i] = rest;
    tokens_[i] = suffixes_[rest].first_token;
  }
  tokens.insert(tokens.end(), tokens_.rbegin(), tokens_.rend());
}

}  // namespace lockstep::grammar
