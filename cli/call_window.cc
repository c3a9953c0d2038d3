#include "cli/call_window.h"

#include <cmath>

#include "common/rpc/grpc_status.h"

namespace lockstep {
namespace {

// For each running call, this many finished items may wait behind a slow item.
constexpr size_t kHeldItemsPerCall = 16;
constexpr double kFirstPauseSeconds = 0.05;
constexpr double kMaxPauseSeconds = 2;
constexpr int kSeedBitCount = 53;  // The most bits that every JSON reader keeps exactly.

// Whether an error may be transient. A server that shuts down cancels its calls, but a message that
// is too large will always be too large.
bool IsTransient(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsCancelled(status) ||
         (absl::IsResourceExhausted(status) &&
          Message(status).find("larger than max") == std::string_view::npos);
}

}  // namespace

CallWindow::CallWindow(compute::v1::ComputeService::Stub& service, int max_sample_count,
                       double retry_seconds)
    : service_(service), max_sample_count_(max_sample_count), retry_seconds_(retry_seconds) {}

CallWindow::~CallWindow() {
  for (const Item& item : items_) {
    if (item.context != nullptr) item.context->TryCancel();
  }
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return call_count_ == 0; });
}

absl::Status CallWindow::Add(absl::StatusOr<compute::v1::Generation> generation,
                             OnOutcome on_outcome) {
  // Each sample takes a slot in the server's queue.
  const int count = std::clamp(generation.ok() ? generation->n() : 1, 1, max_sample_count_);
  RETURN_IF_ERROR(RunUntil([&] {
    return sample_count_ + count <= max_sample_count_ &&
           items_.size() < kHeldItemsPerCall * max_sample_count_;
  }));
  Item& item = items_.emplace_back(Item{.outcome = {.status = generation.status()},
                                        .on_outcome = std::move(on_outcome),
                                        .sample_count = count,
                                        .has_ended = !generation.ok()});
  if (item.has_ended) return absl::OkStatus();
  compute::v1::Generation& sent = *item.call.mutable_generation() = *generation;
  item.outcome.generation = *std::move(generation);
  std::unique_lock lock(mutex_);
  if (!sent.has_seed() && sent.temperature() > 0) sent.set_seed(random_() >> (64 - kSeedBitCount));
  sample_count_ += count;
  ++call_count_;
  lock.unlock();
  Send(item);
  return absl::OkStatus();
}

absl::Status CallWindow::Finish() {
  return RunUntil([&] { return items_.empty(); });
}

void CallWindow::Send(Item& item) {
  item.context = std::make_unique<grpc::ClientContext>();
  service_.async()->Generate(
      item.context.get(), &item.call, &item.outcome.response,
      [this, &item](const grpc::Status& status) { OnReply(item, FromGrpc(status)); });
}

void CallWindow::OnReply(Item& item, const absl::Status& status) {
  const std::scoped_lock lock(mutex_);
  --call_count_;
  item.outcome.status = status;
  item.outcome.can_retry = IsTransient(status);
  if (status.ok()) trouble_time_.reset();
  if (item.outcome.can_retry && !trouble_time_) trouble_time_ = Clock::now();
  if (item.outcome.can_retry && SecondsSince(*trouble_time_) < retry_seconds_) {
    const double most =
        std::min(kMaxPauseSeconds, std::ldexp(kFirstPauseSeconds, item.try_count++));
    item.retry_time =
        Clock::now() + DurationOf(std::uniform_real_distribution(most / 2, most)(random_));
  } else {
    item.has_ended = true;
    sample_count_ -= item.sample_count;
  }
  changed_.notify_one();
}

absl::Status CallWindow::RunUntil(const std::function<bool()>& is_done) {
  const auto due_time = [](const Item& item) {
    return item.retry_time.value_or(Clock::time_point::max());
  };
  while (true) {
    std::unique_lock lock(mutex_);
    if (!items_.empty() && items_.front().has_ended) {
      lock.unlock();
      RETURN_IF_ERROR(items_.front().on_outcome(items_.front().outcome));
      items_.pop_front();
      continue;
    }
    const auto next = std::ranges::min_element(items_, {}, due_time);
    const Clock::time_point due = next == items_.end() ? Clock::time_point::max() : due_time(*next);
    if (due <= Clock::now()) {
      next->retry_time.reset();
      ++call_count_;
      lock.unlock();
      Send(*next);
    } else if (is_done()) {
      return absl::OkStatus();
    } else {
      changed_.wait_until(lock, std::min(due, Clock::now() + std::chrono::hours(1)));
    }
  }
}

}  // namespace lockstep
