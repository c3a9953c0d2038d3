// Runs the tasks of one operation on all threads, including the caller's. Only one thread may call
// it.
//
// A decode step has hundreds of operations of about 50 microseconds each, and waking a sleeping
// thread would cost as much as the work. So the workers spin between operations, and sleep only
// once the model is idle.

#pragma once

#include <atomic>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"

namespace lockstep::compute {

class ThreadPool {
 public:
  // `thread` is in [0, thread_count), and selects the thread's scratch memory.
  using Task = absl::FunctionRef<void(int task, int thread)>;

  explicit ThreadPool(int thread_count);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  int thread_count() const { return static_cast<int>(workers_.size()) + 1; }

  // Returns when all tasks have run. They start in order, each on whichever thread is free, so a
  // thread that the operating system has descheduled between tasks delays nothing.
  void Run(int task_count, Task task);

 private:
  static constexpr int kStopping = -1;

  void Work(int thread);
  void RunUnclaimed(int thread);

  // A worker reads these only while it has claimed a task.
  const Task* task_ = nullptr;
  int task_count_ = 0;
  std::atomic<int> unclaimed_count_ = 0;
  std::atomic<int> unfinished_count_ = 0;
  std::vector<std::jthread> workers_;
};

}  // namespace lockstep::compute
