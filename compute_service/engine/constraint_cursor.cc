#include "compute_service/engine/constraint_cursor.h"

#include <thread>

namespace lockstep::compute {

ConstraintCursor::ConstraintCursor(std::shared_ptr<MaskSource> source,
                                   std::shared_ptr<const TokenMask> free_mask)
    : source_(std::move(source)),
      free_mask_(std::move(free_mask)),
      token_count_(free_mask_->token_count()),
      state_(source_ ? State::kAwaiting : State::kReady),
      mask_(source_ ? nullptr : free_mask_) {}

void ConstraintCursor::Advance(TokenId token) {
  state_ = State::kAwaiting;
  has_advanced_ = true;
  source_->Advance(token);
}

std::optional<absl::StatusOr<MaskState>> ConstraintCursor::Poll(std::chrono::microseconds timeout) {
  if (state_ == State::kReady) return std::nullopt;
  std::optional<absl::StatusOr<MaskState>> next = source_->Await(timeout);
  if (!next) return next;
  state_ = State::kReady;
  if (next->ok() && (*next)->mask->token_count() != token_count_) {
    return Error(absl::StatusCode::kInternal, "got a mask of {} tokens for a vocabulary of {}",
                 (*next)->mask->token_count(), token_count_);
  }
  return next;
}

void ConstraintCursor::Block() {
  if (state_ != State::kAwaiting) return;
  state_ = State::kBlocked;
  blocked_time_ = Clock::now();
}

absl::Status ConstraintCursor::AllowOnly(TokenId token, int position) {
  if (token < 0 || token >= token_count_ || !mask_->Allows(token)) {
    return Error(absl::StatusCode::kInternal,
                 "the constraint's ending has token {} at position {}, which its mask forbids",
                 token, position);
  }
  const auto only = std::make_shared<TokenMask>(token_count_);
  only->Allow(token);
  mask_ = only;
  return absl::OkStatus();
}

void ConstraintCursor::PrefetchMasks(std::span<const TokenId> draft) {
  // Until the answer has begun, the draft may be reasoning, which the constraint never sees.
  if (has_advanced_) source_->PrefetchMasks(draft);
}

std::span<const std::shared_ptr<const TokenMask>> ConstraintCursor::PrefetchedMasks() {
  prefetched_masks_ = source_->PrefetchedMasks();
  return prefetched_masks_;
}

std::span<const std::shared_ptr<const TokenMask>> ConstraintCursor::AwaitPrefetchedMasks(
    Clock::time_point deadline) {
  while (PrefetchedMasks().empty() && Clock::now() < deadline) std::this_thread::yield();
  return prefetched_masks_;
}

}  // namespace lockstep::compute
