#include "common/program/semaphore.h"

#include <condition_variable>
#include <mutex>

namespace lockstep {

struct Semaphore::State {
  std::mutex mutex;
  std::condition_variable emptied;
  int running_count = 0;
  bool is_draining = false;
};

Semaphore::Semaphore(int max_count, std::string noun, std::string flag)
    : max_count_(max_count),
      noun_(std::move(noun)),
      flag_(std::move(flag)),
      state_(std::make_shared<State>()) {}

absl::StatusOr<Semaphore::Permit> Semaphore::Acquire(int count) {
  const std::scoped_lock lock(state_->mutex);
  if (state_->is_draining) return Unavailable("shutting down, and taking no new {}", noun_);
  if (state_->running_count + count > max_count_) {
    return ResourceExhausted("already at the limit of {} {} (see {})", max_count_, noun_, flag_);
  }
  state_->running_count += count;
  return Permit(state_.get(), [state = state_, count](const void*) {
    const std::scoped_lock leaving(state->mutex);
    state->running_count -= count;
    if (state->running_count == 0) state->emptied.notify_all();
  });
}

bool Semaphore::Drain(std::chrono::steady_clock::time_point deadline) {
  std::unique_lock lock(state_->mutex);
  state_->is_draining = true;
  return state_->emptied.wait_until(lock, deadline, [&] { return state_->running_count == 0; });
}

int Semaphore::running_count() const {
  const std::scoped_lock lock(state_->mutex);
  return state_->running_count;
}

}  // namespace lockstep
