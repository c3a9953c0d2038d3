// The threads that run session operations, scheduled as a multilevel feedback queue. Thread-safe.
//
// Each tier gives a task a slice of steps. A task that needs more is posted again to the next tier.
// Each tier has its own threads, so a quick task never waits for a long one, however many there
// are. Within a tier, a task is delayed in proportion to the work of its session's last operation.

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
  // A task's tier, and its expected cost.
  struct Priority {
    // Returns the priority for a task that is expected to take this many steps.
    static Priority After(int64_t step_count);

    Slice slice() const;
    // Returns the priority for running the task again after its slice ran out.
    Priority Longer() const { return After(slice().step_count); }

    size_t tier = 0;
    int64_t expected_step_count = 0;
  };

  explicit MaskPool(int thread_count);
  ~MaskPool() { Stop(); }

  // These behave like the methods of WorkerPool.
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
