#include "compute_service/engine/forced_ending.h"

#include <algorithm>

namespace lockstep::compute {

ForcedEnding::ForcedEnding(const Request& request, const Vocabulary& vocabulary)
    : vocabulary_(vocabulary),
      max_token_count_(*request.max_token_count),
      end_token_(request.end_token),
      state_(request.may_force_end ? State::kUnstarted : State::kOff) {
  if (!request.replay) return;
  const std::vector<TokenId>& expected = request.expected_tokens;
  const int count = static_cast<int>(expected.size());
  given_index_ = count - std::clamp(request.replay->given_ending_count, 0, count);
  given_.assign(expected.begin() + given_index_, expected.end());
}

absl::Status ForcedEnding::Start(const MaskState& first, int lead_count) {
  absl::StatusOr<KeptEnding> offered =
      KeptEnding::Create(first, vocabulary_, max_token_count_, lead_count, end_token_);
  if (!offered.ok() && (given_.empty() || vocabulary_.end_tokens().empty()))
    return offered.status();
  kept_ = offered.ok() ? *std::move(offered) : KeptEnding(vocabulary_, given_, end_token_);
  state_ = State::kFollowing;
  return absl::OkStatus();
}

bool ForcedEnding::Follow(TokenId token, const MaskState& state, int generated_count,
                          absl::FunctionRef<bool()> completes_stop_string) {
  if (given_.empty()) {
    return kept_->Follow(token, state, max_token_count_ - generated_count) ||
           completes_stop_string();
  }
  // A forced ending begins with a token that the model did not choose.
  if (generated_count - 1 != given_index_ || token == given_[0]) return true;
  kept_.emplace(vocabulary_, given_, end_token_);
  return false;
}

TokenId ForcedEnding::TakeNext() {
  state_ = State::kForcing;
  ++forced_count_;
  return kept_->TakeNext();
}

}  // namespace lockstep::compute
