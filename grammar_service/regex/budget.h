// Counts the steps of one job, and the memory that jobs leave behind, against their limits. Not
// thread-safe.
//
// Deep code spends without passing errors up. Once the budget is spent it must stop soon, with any
// result, and must cache nothing; the job's entry point then returns status() in its place.

#pragma once

#include <algorithm>
#include <cstdint>
#include <stop_token>
#include <string_view>
#include <utility>

#include "common/base/status.h"

namespace lockstep::grammar {

class Budget {
 public:
  struct Limit {
    std::string_view name;  // Must outlive the budget.
    int64_t amount;
  };

  // Any thread may ask `stop` to end the job, which then fails as Cancelled.
  Budget(Limit steps, Limit bytes, std::stop_token stop = {})
      : steps_(steps), bytes_(bytes), stop_(std::move(stop)) {
    Renew();
  }

  // Starts the next job. Memory stays counted.
  void Renew() {
    steps_left_ = steps_.amount;
    next_poll_ = stop_.stop_possible() ? std::max<int64_t>(steps_left_, 0) : 0;
    failure_ = absl::OkStatus();
  }

  // False once the budget is spent.
  bool Spend(int64_t step_count = 1) { return (steps_left_ -= step_count) >= next_poll_ || Poll(); }
  bool spent() const { return steps_left_ < 0; }
  int64_t steps_left() const { return steps_left_; }

  void Allocate(int64_t size_bytes) {
    size_bytes_ += size_bytes;
    if (size_bytes_ > bytes_.amount && !spent()) Fail(Exceeded(bytes_, "bytes"));
  }
  int64_t size_bytes() const { return size_bytes_; }

  // Ends the job for another limit's sake.
  void Fail(absl::Status status) {
    if (!spent()) failure_ = std::move(status);
    steps_left_ = -1;
  }

  absl::Status status() const {
    return spent() && failure_.ok() ? Exceeded(steps_, "steps") : failure_;
  }

 private:
  static constexpr int64_t kStepsPerPoll = 4096;

  [[gnu::noinline]] bool Poll() {
    if (stop_.stop_requested()) Fail(absl::CancelledError("the compile was cancelled"));
    next_poll_ = spent() ? 0 : std::max<int64_t>(steps_left_ - kStepsPerPoll, 0);
    return !spent();
  }

  static absl::Status Exceeded(Limit limit, std::string_view unit) {
    return ResourceExhausted("the constraint needs more than the limit of {} {} ({})", limit.amount,
                             unit, limit.name);
  }

  Limit steps_;
  Limit bytes_;
  std::stop_token stop_;
  int64_t steps_left_ = 0;
  int64_t next_poll_ = 0;  // Never negative. Spend looks at `stop_` once fewer steps are left.
  int64_t size_bytes_ = 0;
  absl::Status failure_;
};

}  // namespace lockstep::grammar
