// Tracks one sequence's progress through its constraint. It either holds the mask for the next
// token, or is waiting for the grammar service to send it. Without a constraint it is always ready,
// with a mask that allows everything. Not thread-safe.

#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "common/base/clock.h"
#include "compute_service/engine/mask_source.h"

namespace lockstep::compute {

class ConstraintCursor {
 public:
  enum class State {
    kReady,     // The mask for the next token is here.
    kAwaiting,  // The mask was requested, and should arrive while the model's layers run.
    kBlocked,   // The mask is late, so the sequence is left out of forward passes.
  };

  // `source` is null without a constraint. `free_mask` allows every token that is in use.
  ConstraintCursor(std::shared_ptr<MaskSource> source, std::shared_ptr<const TokenMask> free_mask);

  State state() const { return state_; }
  double blocked_seconds() const {
    return state_ == State::kBlocked ? SecondsSince(blocked_time_) : 0;
  }
  bool is_constrained() const { return source_ != nullptr; }
  // Whether a token has been sent to the constraint, which means that the answer has begun.
  bool has_advanced() const { return has_advanced_; }
  // The mask for the token after the last committed token. Under a constraint, there is no mask
  // before the first SetMask.
  const TokenMask& mask() const { return *mask_; }
  const TokenMask& free_mask() const { return *free_mask_; }

  // Asks for the state after `token`. The cursor must be ready.
  void Advance(TokenId token);
  // Returns the awaited state or its error, once, and makes the cursor ready. The caller then
  // either sets the mask, or rolls the token back.
  std::optional<absl::StatusOr<MaskState>> Poll(std::chrono::microseconds timeout);
  void SetMask(std::shared_ptr<const TokenMask> mask) { mask_ = std::move(mask); }
  void Rollback() { source_->Rollback(); }
  // Does nothing unless a state is awaited.
  void Block();

  // Narrows the mask to `token`. Fails if the current mask forbids it. `position` is used only in
  // the error message.
  absl::Status AllowOnly(TokenId token, int position);

  // Requests the mask after each draft token, so that the masks arrive during the forward pass.
  void PrefetchMasks(std::span<const TokenId> draft);
  // The prefetched masks that have arrived, for the draft tokens that have not been consumed yet.
  // Valid until the next call.
  std::span<const std::shared_ptr<const TokenMask>> PrefetchedMasks();
  // The same, but it waits until `deadline` while none has arrived.
  std::span<const std::shared_ptr<const TokenMask>> AwaitPrefetchedMasks(
      Clock::time_point deadline);

  // Closes the grammar session. Nothing may be called afterwards.
  void Close() { source_ = nullptr; }

 private:
  std::shared_ptr<MaskSource> source_;
  const std::shared_ptr<const TokenMask> free_mask_;
  const int token_count_;
  State state_;
  Clock::time_point blocked_time_;
  bool has_advanced_ = false;
  std::shared_ptr<const TokenMask> mask_;
  std::vector<std::shared_ptr<const TokenMask>> prefetched_masks_;
};

}  // namespace lockstep::compute
