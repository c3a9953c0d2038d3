// Threads that run posted tasks, and sleep otherwise. Thread-safe.

#pragma once

#include <chrono>
#include <functional>
#include <memory>

namespace lockstep {

class WorkerPool {
 public:
  explicit WorkerPool(int thread_count);
  ~WorkerPool();

  // Neither method runs the task inline, so the caller may hold a lock.
  void Post(std::function<void()> task);
  void PostAfter(std::chrono::steady_clock::duration delay, std::function<void()> task);

  // Waits for the running tasks. The others never run, even those posted later. The destructor
  // does this too. A task must not call it.
  void Stop();

 private:
  struct Threads;  // Keeps Asio, which is slow to compile, out of this header.

  std::unique_ptr<Threads> threads_;
};

}  // namespace lockstep
