#include "compute_service/engine/token_rules.h"

#include <algorithm>
#include <set>

namespace lockstep::compute {

TokenRules::TokenRules(const Request& request, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary),
      penalties_(request.penalties),
      min_token_count_(request.min_token_count),
      own_end_tokens_(request.stop_tokens) {
  if (penalties_.repetition != 1) {
    for (const TokenId token : std::set(request.prompt.begin(), request.prompt.end())) {
      const size_t place = PlaceFor(token);
      adjustments_[place].repetition = penalties_.repetition;
    }
  }
  for (const auto& [token, bias] : request.logit_biases) {
    const size_t place = PlaceFor(token);
    adjustments_[place].bias = bias;
  }
}

size_t TokenRules::PlaceFor(TokenId token) {
  const auto found = std::ranges::lower_bound(adjustments_, token, {}, &Adjustment::token);
  const auto place = found - adjustments_.begin();
  if (found == adjustments_.end() || found->token != token) {
    adjustments_.insert(found, {.token = token});
    counts_.insert(counts_.begin() + place, 0);
  }
  return place;
}

void TokenRules::Count(TokenId token) {
  ++generated_count_;
  if (penalties_ == Penalties()) return;
  const size_t place = PlaceFor(token);
  adjustments_[place].repetition = penalties_.repetition;
  adjustments_[place].penalty =
      penalties_.frequency * static_cast<float>(++counts_[place]) + penalties_.presence;
}

bool TokenRules::MayEnd(const TokenMask& mask) const {
  return std::ranges::any_of(vocabulary_.end_tokens(),
                             [&](TokenId end) { return mask.Allows(end); });
}

bool TokenRules::IsSteadyUnder(const TokenMask& mask) const {
  return penalties_ == Penalties() && is_long_enough() &&
         std::ranges::all_of(own_end_tokens_, [&](TokenId end) { return mask.Allows(end); });
}

const TokenMask* TokenRules::AtEnding(const TokenMask* mask) {
  if (is_long_enough()) {
    const auto is_allowed = [&](TokenId end) { return mask->Allows(end); };
    if (std::ranges::all_of(own_end_tokens_, is_allowed)) return mask;
    mask_ = *mask;
    for (const TokenId end : own_end_tokens_) mask_->Allow(end);
    return &*mask_;
  }
  mask_ = *mask;
  for (const TokenId end : vocabulary_.end_tokens()) mask_->Forbid(end);
  for (const TokenId end : own_end_tokens_) mask_->Forbid(end);
  return mask_->AllowedCount() > 0 ? &*mask_ : mask;
}

}  // namespace lockstep::compute
