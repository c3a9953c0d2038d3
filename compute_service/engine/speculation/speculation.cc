#include "compute_service/engine/speculation/speculation.h"

#include <algorithm>

namespace lockstep::compute {

Speculation::Speculation(std::optional<Drafter> drafter, const Request& request,
                         int vocabulary_token_count)
    : drafter_(std::move(drafter)),
      draft_(request.expected_tokens),
      first_position_(static_cast<int>(request.prompt.size())),
      has_expected_tokens_(!draft_.empty()) {
  if (!has_expected_tokens_) return;
  // Nothing is sampled after the last token, so it need not be computed. A token outside the
  // vocabulary cannot be computed, so the draft ends there.
  draft_.resize(std::clamp<size_t>(*request.max_token_count, 1, draft_.size()) - 1);
  const auto is_unknown = [&](TokenId id) { return id < 0 || id >= vocabulary_token_count; };
  draft_.erase(std::ranges::find_if(draft_, is_unknown), draft_.end());
}

Proposal Speculation::Propose(std::span<const TokenId> tokens, int max_count) {
  if (!drafter_ || max_count == 0) return {};
  const std::span<const float> chances = drafter_->Propose(tokens, max_count);
  return {drafter_->proposal(), chances};
}

void Speculation::Start(int position, std::span<const TokenId> draft) {
  draft_.assign(draft.begin(), draft.end());
  first_position_ = position;
  has_diverged_ = false;
}

void Speculation::Observe(int position, TokenId token) {
  if (drafter_) drafter_->Observe(token);
  has_diverged_ = position >= first_position_ + std::ssize(draft_) || token != TokenAt(position);
}

void Speculation::Commit() {
  if (!has_diverged_) return;
  draft_.clear();
  has_expected_tokens_ = false;
}

void Speculation::EndPass() {
  if (has_expected_tokens_) return;
  draft_.clear();
  first_position_ = 0;
}

void Speculation::AdvanceConstraint(std::string_view bytes) {
  if (drafter_) drafter_->Advance(bytes);
}

void Speculation::ReceiveState(const MaskState& state) {
  if (drafter_) drafter_->Receive(state);
}

}  // namespace lockstep::compute
