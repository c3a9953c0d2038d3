#include "grammar_service/session/mask_pool.h"

#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <utility>

#include "common/base/machine.h"

namespace lockstep::grammar {
namespace {

// About 1 ms, about 30 ms, and unlimited.
constexpr int64_t kSliceStepCounts[] = {30'000, 1'000'000, kUnbounded};
// A task is queued as if it came this much later for each step that it is expected to take. That is
// some 200 times the step's own time, so a cheap task overtakes up to 200 costly ones.
constexpr std::chrono::microseconds kDelayPerStep(4);
// This caps the delay at one second, so that no task waits until its client gives up.
constexpr int64_t kMaxDelayStepCount = 250'000;

// Lets the system prefer quick tasks and the model. On Linux each thread has its own priority.
void LowerPriorityOnce() {
  constexpr int kNiceStep = 5;
  thread_local bool is_lowered = false;
  if (!std::exchange(is_lowered, true))
    setpriority(PRIO_PROCESS, gettid(), getpriority(PRIO_PROCESS, gettid()) + kNiceStep);
}

}  // namespace

MaskPool::Priority MaskPool::Priority::After(int64_t step_count) {
  const auto* fitting =
      std::upper_bound(kSliceStepCounts, kSliceStepCounts + kTierCount - 1, step_count);
  return {static_cast<size_t>(fitting - kSliceStepCounts), step_count};
}

Slice MaskPool::Priority::slice() const { return {kSliceStepCounts[tier]}; }

MaskPool::MaskPool(int thread_count) {
  // More long tasks at once would only hold more memory, and take the cores from the quick ones.
  for (Tier& tier : tiers_) {
    tier.threads = std::make_unique<WorkerPool>(
        &tier == tiers_.data() ? thread_count : std::min(thread_count, UsableCpuCount()));
  }
}

void MaskPool::Post(Priority priority, std::function<void()> task) {
  const int64_t step_count = std::min(priority.expected_step_count, kMaxDelayStepCount);
  Tier& tier = tiers_[priority.tier];
  const std::scoped_lock lock(tier.mutex);
  tier.tasks.emplace(Clock::now() + step_count * kDelayPerStep, std::move(task));
  tier.threads->Post([&tier, is_long = priority.tier > 0] {
    if (is_long) LowerPriorityOnce();
    std::unique_lock own(tier.mutex);
    const auto first = tier.tasks.extract(tier.tasks.begin());
    own.unlock();
    first.mapped()();
  });
}

void MaskPool::Stop() {
  for (Tier& tier : tiers_) tier.threads->Stop();
}

}  // namespace lockstep::grammar
