#include "compute_service/engine/token_rules.h"

#include <algorithm>
#include <set>

namespace lockstep::compute {

TokenRules::TokenRules(const Request& request, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary),
      penalties_(request.penalties),
      min_token_count_(request.min_token_count),
      ignores_end_tokens_(request.ignores_end_tokens),
      own_end_tokens_(request.stop_tokens) {
  if (penalties_.repetition != 1) {
    for (const TokenId token : std::set(request.prompt.begin(), request.prompt.end())) {
      const size_t index = IndexFor(token);
      adjustments_[index].repetition = penalties_.repetition;
    }
  }
  for (const auto& [token, bias] : request.logit_biases) {
    const size_t index = IndexFor(token);
    adjustments_[index].bias = bias;
  }
}

size_t TokenRules::IndexFor(TokenId token) {
  const auto found = std::ranges::lower_bound(adjustments_, token, {}, &Adjustment::token);
  const auto index = found - adjustments_.begin();
  if (found == adjustments_.end() || found->token != token) {
    adjustments_.insert(found, {.token = token});
    counts_.insert(counts_.begin() + index, 0);
  }
  return index;
}

void TokenRules::Count(TokenId token) {
  ++generated_count_;
  if (penalties_ == Penalties()) return;
  const size_t index = IndexFor(token);
  adjustments_[index].repetition = penalties_.repetition;
  adjustments_[index].penalty =
      penalties_.frequency * static_cast<float>(++counts_[index]) + penalties_.presence;
}

bool TokenRules::MayEnd(const TokenMask& mask) const {
  return std::ranges::any_of(vocabulary_.end_tokens(),
                             [&](TokenId end) { return mask.Allows(end); });
}

const TokenMask* TokenRules::ApplyStopRules(const TokenMask* mask) {
  const bool may_end = is_long_enough() && !ignores_end_tokens_;
  if (may_end &&
      std::ranges::all_of(own_end_tokens_, [&](TokenId end) { return mask->Allows(end); }))
    return mask;
  mask_ = *mask;
  for (const TokenId end : vocabulary_.end_tokens()) {
    if (!may_end) mask_->Forbid(end);
  }
  for (const TokenId end : own_end_tokens_)
    is_long_enough() ? mask_->Allow(end) : mask_->Forbid(end);
  return mask_->AllowedCount() > 0 ? &*mask_ : mask;
}

}  // namespace lockstep::compute
