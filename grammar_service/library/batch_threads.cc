#include "grammar_service/library/batch_threads.h"

#include <algorithm>
#include <atomic>
#include <boost/asio/post.hpp>
#include <boost/asio/thread_pool.hpp>
#include <latch>

namespace lockstep::grammar {
namespace {

// A helper may wake after Run has returned. It then finds no task left, and never calls `task`.
struct Batch {
  Batch(size_t task_count, absl::FunctionRef<void(size_t)> function)
      : count(task_count), task(function), unfinished(static_cast<ptrdiff_t>(task_count)) {}

  void Work() {
    for (size_t index = next++; index < count; index = next++) {
      task(index);
      unfinished.count_down();
    }
  }

  const size_t count;
  const absl::FunctionRef<void(size_t)> task;
  std::atomic<size_t> next = 0;
  std::latch unfinished;
};

}  // namespace

struct BatchThreads::Helpers : boost::asio::thread_pool {
  using thread_pool::thread_pool;
};

BatchThreads::BatchThreads(size_t helper_count)
    : helper_count_(helper_count), helpers_(std::make_unique<Helpers>(helper_count)) {}

BatchThreads::~BatchThreads() = default;

void BatchThreads::Run(size_t count, absl::FunctionRef<void(size_t)> task) {
  const auto batch = std::make_shared<Batch>(count, task);
  for (size_t i = 1; i < std::min(helper_count_ + 1, count); ++i)
    boost::asio::post(*helpers_, [batch] { batch->Work(); });
  batch->Work();
  batch->unfinished.wait();
}

}  // namespace lockstep::grammar
