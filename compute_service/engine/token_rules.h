// Applies a request's logit bias, penalties, stop token ids, `min_tokens` and `ignore_eos`. Not
// thread-safe.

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

  // Records a generated token, for the penalties and `min_tokens`.
  void Count(TokenId token);

  // Valid until the next Count.
  std::span<const Adjustment> adjustments() const { return adjustments_; }

  // Whether `mask` lets the text end here.
  bool MayEnd(const TokenMask& mask) const;
  bool is_long_enough() const { return generated_count_ >= min_token_count_; }
  bool IsOwnEndToken(TokenId token) const { return std::ranges::count(own_end_tokens_, token) > 0; }

  // Call it where the output may end. Returns `mask` with the request's stop tokens added. Before
  // `min_tokens` is reached, it instead removes all end and stop tokens, unless nothing else is
  // allowed. `ignore_eos` removes the end tokens in the same way. Valid until the next call.
  const TokenMask* ApplyStopRules(const TokenMask* mask);

  // Whether the adjustments will stay the same for later tokens, and so will the contents of any
  // mask that ApplyStopRules returns for the same argument. Only then can later positions be
  // sampled in advance.
  bool CanSampleAhead() const {
    return penalties_ == Penalties() && (is_long_enough() || own_end_tokens_.empty());
  }

 private:
  size_t IndexFor(TokenId token);

  const Vocabulary& vocabulary_;
  const Penalties penalties_;
  const int min_token_count_;
  const bool ignores_end_tokens_;
  const std::vector<TokenId> own_end_tokens_;
  int generated_count_ = 0;
  std::vector<Adjustment> adjustments_;
  std::vector<int> counts_;  // How often each token of `adjustments_` was generated.
  std::optional<TokenMask> mask_;
};

}  // namespace lockstep::compute
