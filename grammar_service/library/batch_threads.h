// Runs a batch of short tasks on the calling thread and on some helper threads. Thread-safe.
//
// Most masks take less time than it takes to wake a thread. So the caller starts on the tasks at
// once, and waits only for those that a helper has begun.

#pragma once

#include <cstddef>
#include <memory>

#include "absl/functional/function_ref.h"

namespace lockstep::grammar {

class BatchThreads {
 public:
  explicit BatchThreads(size_t helper_count);
  ~BatchThreads();

  // Calls task(0) to task(count - 1). The task must not throw.
  void Run(size_t count, absl::FunctionRef<void(size_t)> task);

 private:
  struct Helpers;  // Keeps Asio, which is slow to compile, out of this header.

  const size_t helper_count_;
  const std::unique_ptr<Helpers> helpers_;
};

}  // namespace lockstep::grammar
