#include "common/program/worker_pool.h"

#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <boost/asio/thread_pool.hpp>
#include <utility>

namespace lockstep {

struct WorkerPool::Threads : boost::asio::thread_pool {
  using thread_pool::thread_pool;
};

WorkerPool::WorkerPool(int thread_count) : threads_(std::make_unique<Threads>(thread_count)) {}

WorkerPool::~WorkerPool() = default;

void WorkerPool::Post(std::function<void()> task) { boost::asio::post(*threads_, std::move(task)); }

void WorkerPool::PostAfter(std::chrono::steady_clock::duration delay, std::function<void()> task) {
  auto timer = std::make_shared<boost::asio::steady_timer>(*threads_, delay);
  timer->async_wait([timer, task = std::move(task)](const boost::system::error_code&) { task(); });
}

void WorkerPool::Stop() {
  threads_->stop();
  threads_->join();
}

}  // namespace lockstep
