#include "compute_service/engine/loop.h"

#include <spdlog/spdlog.h>

#include <algorithm>

namespace lockstep::compute {
namespace {

using std::chrono::microseconds;

// How long the inbox may go unread while every sequence waits for a mask.
constexpr microseconds kIdleTimeout(1000);
constexpr microseconds kDraftStateTimeout(700);
constexpr int kMaxCountWaitingForDraftStates = 2;
constexpr std::chrono::seconds kWarningInterval(10);

}  // namespace

Loop::Loop(const Plan& plan, std::unique_ptr<Runner> runner, DraftPlanner::Parts draft_parts)
    : drafts_(std::move(draft_parts), counters_),
      scheduler_(plan, drafts_, counters_),
      pass_(plan, std::move(runner), drafts_, counters_) {
  counters_.kv_block_count = scheduler_.paging().pool().page_count();
  published_ = counters_;
  thread_ = std::jthread([this] { Run(); });
}

Loop::~Loop() {
  const std::scoped_lock lock(mutex_);
  stopping_ = true;
  inbox_changed_.notify_one();
}

absl::Status Loop::Add(std::unique_ptr<Sequence> sequence) {
  const std::scoped_lock lock(mutex_);
  if (stopping_) return Unavailable("the engine is stopping");
  RETURN_IF_ERROR(health_);
  if (published_.running_count + published_.waiting_count == 0) progress_time_ = Clock::now();
  arrived_.push_back(std::move(sequence));
  ++published_.waiting_count;
  inbox_changed_.notify_one();
  return absl::OkStatus();
}

void Loop::Cancel(RequestId id) {
  const std::scoped_lock lock(mutex_);
  cancelled_.push_back(id);
  inbox_changed_.notify_one();
}

EngineCounters Loop::counters() const {
  const std::scoped_lock lock(mutex_);
  return published_;
}

absl::Status Loop::health() const {
  const std::scoped_lock lock(mutex_);
  return health_;
}

double Loop::stalled_seconds() const {
  const std::scoped_lock lock(mutex_);
  return published_.running_count + published_.waiting_count > 0 ? SecondsSince(progress_time_) : 0;
}

void Loop::Run() {
  while (ReadInbox()) {
    const Clock::time_point start = Clock::now();
    AwaitBlocked(microseconds(0));
    AwaitStatesForDrafts();
    ReportFinished();
    const std::span<const Work> pass = scheduler_.NextPass();
    WarnOfFullCache();
    PublishCounters();
    if (pass.empty()) {
      AwaitBlocked(kIdleTimeout);
    } else {
      if (const absl::Status status = pass_.Run(pass); !status.ok()) LoseDevice(status);
      ++counters_.step_total;
    }
    counters_.step_seconds_total += SecondsSince(start);
    ReportFinished();
  }
  for (const auto& sequence : scheduler_.sequences())
    sequence->output().Fail(Unavailable("the engine is stopping"));
  ReportFinished();
}

bool Loop::ReadInbox() {
  std::unique_lock lock(mutex_);
  inbox_changed_.wait(lock, [&] {
    return stopping_ || !arrived_.empty() || !cancelled_.empty() || !scheduler_.sequences().empty();
  });
  for (std::unique_ptr<Sequence>& sequence : arrived_) scheduler_.Add(std::move(sequence));
  arrived_.clear();
  for (const RequestId id : cancelled_) {
    const auto found = std::ranges::find(scheduler_.sequences(), id, &Sequence::id);
    if (found != scheduler_.sequences().end())
      (*found)->output().Fail(absl::CancelledError("the request was cancelled"));
  }
  cancelled_.clear();
  return !stopping_;
}

void Loop::AwaitBlocked(microseconds patience) {
  const Clock::time_point deadline = Clock::now() + patience;
  for (const auto& sequence : scheduler_.sequences()) {
    if (sequence->state() == Sequence::State::kBlocked) pass_.AwaitMask(*sequence, deadline);
  }
}

// A mask takes far less time than a forward pass. So if a sequence's next grammar state could
// supply draft tokens, and few other sequences would be delayed, the loop waits briefly for that
// state before it schedules the pass. It also waits for the masks that a draft model guesses under.
void Loop::AwaitStatesForDrafts() {
  const bool may_wait = scheduler_.running_count() <= kMaxCountWaitingForDraftStates;
  const Clock::time_point start = Clock::now();
  for (int i = 0; i < scheduler_.running_count(); ++i) {
    Sequence& sequence = *scheduler_.sequences()[i];
    sequence.AwaitMask(microseconds(0), Sequence::IfLate::kKeepAwaiting);
    const bool is_wanted =
        drafts_.is_using_model() || (may_wait && sequence.speculation().needs_grammar_state());
    if (!is_wanted || sequence.constraint().state() == ConstraintCursor::State::kReady) continue;
    const Clock::time_point now = Clock::now();
    sequence.AwaitMask(std::max(microseconds(0),
                                std::chrono::ceil<microseconds>(start + kDraftStateTimeout - now)),
                       Sequence::IfLate::kKeepAwaiting);
    counters_.mask_wait_seconds_total += SecondsSince(now);
  }
}

void Loop::LoseDevice(const absl::Status& error) {
  for (const auto& sequence : scheduler_.sequences()) sequence->output().Fail(error);
  const std::scoped_lock lock(mutex_);
  if (health_.ok()) spdlog::error("{}; no request can run until a restart", Message(error));
  health_ = error;
}

void Loop::ReportFinished() {
  const std::vector<std::unique_ptr<Sequence>> finished = scheduler_.TakeFinished();
  PublishCounters();  // Publish first, so that a listener who is told of the end reads current
                      // counters.
  for (const std::unique_ptr<Sequence>& sequence : finished) sequence->Report();
}

void Loop::PublishCounters() {
  counters_.running_count = scheduler_.running_count();
  counters_.waiting_count = scheduler_.waiting_count();
  counters_.used_kv_block_count = scheduler_.paging().pool().used_count();
  counters_.used_window_block_count = scheduler_.paging().UsedWindowPageCount();
  counters_.used_state_count = scheduler_.paging().used_state_count();
  const std::scoped_lock lock(mutex_);
  progress_time_ = Clock::now();
  published_ = counters_;
  published_.waiting_count += static_cast<int>(arrived_.size());
}

void Loop::WarnOfFullCache() {
  if (std::exchange(warned_full_total_, counters_.kv_cache_full_total) ==
          counters_.kv_cache_full_total ||
      Clock::now() < next_warning_time_) {
    return;
  }
  next_warning_time_ = Clock::now() + kWarningInterval;
  spdlog::warn(
      "the KV cache is full: {} of {} pages of {} tokens are in use, {} requests run and {} wait, "
      "and {} have been preempted so far; raise --kv-tokens or use a smaller --kv-type",
      scheduler_.paging().pool().used_count(), counters_.kv_block_count, kPageTokenCount,
      scheduler_.running_count(), scheduler_.waiting_count(), counters_.preemption_total);
}

}  // namespace lockstep::compute
