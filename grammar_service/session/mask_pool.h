// The threads that advance sessions, shared fairly between them. Thread-safe.
//
// A task runs in a tier, which gives it a slice of steps. One that needs more is posted again, to
// the next tier. Each tier has threads of its own, so a quick task never waits for a long one,
// however many there are. Within a tier, a task waits the longer the more its session last spent.

#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "common/base/clock.h"
#include "common/program/worker_pool.h"
#include "grammar_service/mask/workspace.h"

namespace lockstep::grammar {

class MaskPool {
 public:
  // Where a task runs.
  struct Priority {
    // For a task like one that took this many steps.
    static Priority After(int64_t step_count);

    Slice slice() const;
    // For the same task, once its slice has ended.
    Priority Longer() const { return After(slice().step_count); }

    size_t tier = 0;
    int64_t expected_step_count = 0;
  };

  explicit MaskPool(int thread_count);
  ~MaskPool() { Stop(); }

  // As those of WorkerPool.
  void Post(Priority priority, std::function<void()> task);
  void Stop();

 private:
  static constexpr size_t kTierCount = 3;

  struct Tier {
    std::mutex mutex;
    std::multimap<Clock::time_point, std::function<void()>> tasks;  // The earliest runs first.
    std::unique_ptr<WorkerPool> threads;
  };

  std::array<Tier, kTierCount> tiers_;
};

}  // namespace lockstep::grammar
