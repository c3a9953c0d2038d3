#include "compute_service/backend/cpu/thread_pool.h"

#include <hwy/cache_control.h>

#include <chrono>

namespace lockstep::compute {
namespace {

constexpr std::chrono::milliseconds kSpinTime(5);

// Spins for at most a few microseconds, and then yields the core, which the servers' threads also
// use.
template <typename Condition>
bool SpinUntil(Condition condition) {
  for (int i = 0; i < 256; ++i) {
    if (condition()) return true;
    hwy::Pause();
  }
  std::this_thread::yield();
  return false;
}

}  // namespace

ThreadPool::ThreadPool(int thread_count) {
  for (int thread = 1; thread < thread_count; ++thread) {
    workers_.emplace_back([this, thread] { Work(thread); });
  }
}

ThreadPool::~ThreadPool() {
  unclaimed_count_ = kStopping;
  unclaimed_count_.notify_all();
}

void ThreadPool::Run(int task_count, Task task) {
  if (task_count == 1) {
    task(0, 0);
    return;
  }
  task_ = &task;
  task_count_ = task_count;
  unfinished_count_.store(task_count, std::memory_order_relaxed);
  unclaimed_count_ = task_count;
  unclaimed_count_.notify_all();
  RunUnclaimed(0);
  while (!SpinUntil([&] { return unfinished_count_ == 0; })) {
  }
}

void ThreadPool::RunUnclaimed(int thread) {
  for (int left = unclaimed_count_; left > 0;) {
    if (!unclaimed_count_.compare_exchange_weak(left, left - 1)) continue;
    (*task_)(task_count_ - left, thread);
    --unfinished_count_;
    left = unclaimed_count_;
  }
}

void ThreadPool::Work(int thread) {
  while (unclaimed_count_ != kStopping) {
    RunUnclaimed(thread);
    const auto bedtime = std::chrono::steady_clock::now() + kSpinTime;
    while (!SpinUntil([&] { return unclaimed_count_ != 0; })) {
      if (std::chrono::steady_clock::now() > bedtime) unclaimed_count_.wait(0);
    }
  }
}

}  // namespace lockstep::compute
