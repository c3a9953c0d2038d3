// Counts the steps that one job takes and the memory that it allocates, and enforces a limit on
// each. A job is one compile or one matcher call. Not thread-safe.
//
// Inner loops call Spend and Allocate, and do not pass errors up. Once the budget is spent, they
// must return soon, with any result, and must cache nothing. The job's entry point then discards
// that result and returns status().

#pragma once

#include <algorithm>
#include <cstdint>
#include <stop_token>
#include <string_view>
#include <utility>

#include "common/base/status.h"

namespace lockstep::grammar {

// A number of steps, and the memory that they allocated and kept.
struct Work {
  Work operator+(const Work& other) const {
    return {step_count + other.step_count, size_bytes + other.size_bytes};
  }
  Work operator-(const Work& other) const {
    return {step_count - other.step_count, size_bytes - other.size_bytes};
  }
  Work& operator+=(const Work& other) { return *this = *this + other; }
  bool FitsIn(const Work& other) const {
    return step_count <= other.step_count && size_bytes <= other.size_bytes;
  }

  int64_t step_count = 0;
  int64_t size_bytes = 0;
};

class Budget {
 public:
  struct Limit {
    std::string_view name;  // Must outlive the budget.
    int64_t amount;
  };

  // Any thread may ask `stop` to end the job, which then fails as Cancelled.
  Budget(Limit steps, Limit bytes, std::stop_token stop = {})
      : steps_(steps), bytes_(bytes), stop_(std::move(stop)) {
    Renew({steps.amount, bytes.amount});
  }

  // Starts the next job, which may do `allowed` work. Errors still quote the configured limits.
  void Renew(Work allowed) {
    steps_left_ = allowed_step_count_ = allowed.step_count;
    first_size_bytes_ = size_bytes_;
    allowed_size_bytes_ = allowed.size_bytes;
    next_poll_ = stop_.stop_possible() ? std::max<int64_t>(steps_left_, 0) : 0;
    failure_ = absl::OkStatus();
  }

  // Charges some steps. Returns false once the budget is spent.
  bool Spend(int64_t step_count = 1) { return (steps_left_ -= step_count) >= next_poll_ || Poll(); }
  bool spent() const { return steps_left_ < 0; }
  int64_t steps_left() const { return steps_left_; }

  void Allocate(int64_t size_bytes) {
    size_bytes_ += size_bytes;
    if (used().size_bytes > allowed_size_bytes_ && !spent()) Fail(Exceeded(bytes_, "bytes"));
  }
  // The memory that all jobs so far have allocated.
  int64_t size_bytes() const { return size_bytes_; }

  // What this job has done so far.
  Work used() const { return {allowed_step_count_ - steps_left_, size_bytes_ - first_size_bytes_}; }
  bool is_out_of_steps() const { return spent() && failure_.ok(); }

  // Ends the job with another error, such as that of a different limit.
  void Fail(absl::Status status) {
    if (spent()) return;
    failure_ = std::move(status);
    allowed_step_count_ -= steps_left_ + 1;  // The steps that are left were not used.
    steps_left_ = -1;
  }

  absl::Status status() const { return is_out_of_steps() ? Exceeded(steps_, "steps") : failure_; }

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
  int64_t allowed_step_count_ = 0;
  int64_t allowed_size_bytes_ = 0;
  int64_t first_size_bytes_ = 0;
  int64_t steps_left_ = 0;
  int64_t next_poll_ = 0;  // Never negative. Spend looks at `stop_` once fewer steps are left.
  int64_t size_bytes_ = 0;
  absl::Status failure_;
};

}  // namespace lockstep::grammar
