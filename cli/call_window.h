// Runs a bounded number of Generate calls concurrently, and delivers each outcome once, in the
// order in which the calls were added. While the server is full or unreachable, a call is retried
// with the same seed. Not thread-safe.

#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <random>

#include "common/base/clock.h"
#include "common/base/status.h"
#include "lockstep/compute/v1/compute.grpc.pb.h"

namespace lockstep {

class CallWindow {
 public:
  struct Outcome {
    compute::v1::Generation generation;  // As it was given.
    compute::v1::GenerateResponse response;
    absl::Status status;
    bool can_retry = false;  // The failure was not the request's fault.
  };
  using OnOutcome = std::function<absl::Status(const Outcome&)>;

  // Retries end once no call has succeeded for `retry_seconds`.
  CallWindow(compute::v1::ComputeService::Stub& service, int max_sample_count,
             double retry_seconds);
  // Cancels the calls that are left.
  ~CallWindow();

  // Add and Finish deliver outcomes while they wait, and return the first error from an OnOutcome.
  // If `generation` is an error, that error is delivered as its outcome, in order.
  absl::Status Add(absl::StatusOr<compute::v1::Generation> generation, OnOutcome on_outcome);
  absl::Status Finish();
  // Delivers the outcomes that are ready, without waiting.
  absl::Status HandOver() {
    return RunUntil([] { return true; });
  }
  bool empty() const { return items_.empty(); }

 private:
  struct Item {
    Outcome outcome;
    OnOutcome on_outcome;
    int sample_count = 1;
    compute::v1::GenerateRequest call;
    std::unique_ptr<grpc::ClientContext> context;
    int try_count = 0;
    std::optional<Clock::time_point> retry_time;
    bool has_ended = false;
  };

  void Send(Item& item);
  void OnReply(Item& item, const absl::Status& status);
  absl::Status RunUntil(const std::function<bool()>& is_done);

  compute::v1::ComputeService::Stub& service_;
  const int max_sample_count_;
  const double retry_seconds_;
  std::deque<Item> items_;

  std::mutex mutex_;  // Guards the members below, and the fields of an Item that a reply sets.
  std::condition_variable changed_;
  int sample_count_ = 0;  // The samples of the items that have not ended.
  int call_count_ = 0;
  std::optional<Clock::time_point> trouble_time_;  // The first failure since the last success.
  std::mt19937_64 random_{std::random_device()()};
};

}  // namespace lockstep
