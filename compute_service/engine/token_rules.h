// What a request does to single tokens: its bias, its penalties, its own end tokens and its least
// length. Not thread-safe.

#pragma once

#include <optional>
#include <span>
#include <vector>

#include "common/tokens/vocabulary.h"
#include "compute_service/engine/request.h"

namespace lockstep::compute {

class TokenRules {
 public:
  // The request is valid. `vocabulary` must outlive this.
  TokenRules(const Request& request, const Vocabulary& vocabulary);

  // Takes a generated token.
  void Count(TokenId token);

  // Valid until the next Count.
  std::span<const Adjustment> adjustments() const { return adjustments_; }

  // Whether `mask` lets the text end here.
  bool MayEnd(const TokenMask& mask) const;
  bool is_long_enough() const { return generated_count_ >= min_token_count_; }
  bool IsOwnEndToken(TokenId token) const { return std::ranges::count(own_end_tokens_, token) > 0; }

  // Where the text may end: `mask` with the request's end tokens or, while it is too short and can
  // go on, without any. Valid until the next call.
  const TokenMask* AtEnding(const TokenMask* mask);

  // Whether from here on the adjustments stay as they are, and AtEnding changes no such mask.
  bool IsSteadyUnder(const TokenMask& mask) const;

 private:
  size_t PlaceFor(TokenId token);

  const Vocabulary& vocabulary_;
  const Penalties penalties_;
  const int min_token_count_;
  const std::vector<TokenId> own_end_tokens_;
  int generated_count_ = 0;
  std::vector<Adjustment> adjustments_;
  std::vector<int> counts_;  // For each of those: how often it was generated.
  std::optional<TokenMask> mask_;
};

}  // namespace lockstep::compute
