// Admission control: limits how much work a service accepts at once, and lets a graceful shutdown
// (a drain) wait for that work to end. Thread-safe.

#pragma once

#include <chrono>
#include <memory>
#include <string>

#include "common/base/status.h"

namespace lockstep {

// To a client, RESOURCE_EXHAUSTED means "try again later". This turns it into INVALID_ARGUMENT, for
// a limit that the request exceeds by itself, where a retry cannot help.
inline absl::Status BlameRequest(const absl::Status& status) {
  return absl::IsResourceExhausted(status) ? WithCode(status, absl::StatusCode::kInvalidArgument)
                                           : status;
}

class Semaphore {
 public:
  // The work runs until the last copy of its permit is gone. A permit may outlive its semaphore.
  using Permit = std::shared_ptr<const void>;

  // `noun` names the work in the plural, and `flag` is what raises the limit.
  Semaphore(int max_count, std::string noun, std::string flag);

  // RESOURCE_EXHAUSTED at the limit, and UNAVAILABLE once a drain has begun.
  absl::StatusOr<Permit> Acquire(int count = 1);

  // Admits nothing more. Returns whether the running work ended before the deadline.
  bool Drain(std::chrono::steady_clock::time_point deadline);

  int running_count() const;

 private:
  struct State;

  const int max_count_;
  const std::string noun_;
  const std::string flag_;
  const std::shared_ptr<State> state_;
};

}  // namespace lockstep
