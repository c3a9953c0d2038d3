#include "grammar_service/mask/speller.h"

#include <algorithm>
#include <limits>
#include <optional>

namespace lockstep::grammar {
namespace {

// A shorter text, such as the one after a special token, must not push out the long one.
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

void Speller::Spell(std::string_view text, std::vector<TokenId>& tokens) {
  if (text.size() < kMinKeptSizeBytes && text_.size() >= kMinKeptSizeBytes)
    return Speller(trie_).SpellLikeLast(text, tokens);
  SpellLikeLast(text, tokens);
}

Speller::Cut Speller::FindCut(std::string_view text) const {
  Cut best = {.token_count = std::numeric_limits<int32_t>::max()};
  std::optional<TokenTrie::NodeId> node = TokenTrie::kRoot;
  for (auto rest = static_cast<int32_t>(text.size()); rest-- > 0;) {
    node = trie_.Child(*node, text[text.size() - rest - 1]);
    if (!node) break;
    const TokenId token = trie_[*node].token;
    if (token != TokenTrie::kNoToken && cuts_[rest].token_count < best.token_count)
      best = {cuts_[rest].token_count + 1, token, rest};
  }
  return best;
}

void Speller::SpellLikeLast(std::string_view text, std::vector<TokenId>& tokens) {
  const size_t shared_size = SharedEndSize(text, text_);
  text_ = text;
  cuts_.resize(shared_size + 1);
  while (cuts_.size() <= text.size())
    cuts_.push_back(FindCut(text.substr(text.size() - cuts_.size())));

  const size_t token_count = cuts_.back().token_count;
  tokens_.resize(token_count);
  rest_sizes_bytes_.resize(token_count);
  // Where the new tokens reach a cut of the last text, the rest is in place already.
  auto rest = static_cast<int32_t>(text.size());
  for (size_t i = token_count; i-- > 0; rest = cuts_[rest].rest_size_bytes) {
    if (rest_sizes_bytes_[i] == rest && static_cast<size_t>(rest) <= shared_size) break;
    rest_sizes_bytes_[i] = rest;
    tokens_[i] = cuts_[rest].first_token;
  }
  tokens.insert(tokens.end(), tokens_.rbegin(), tokens_.rend());
}

}  // namespace lockstep::grammar
