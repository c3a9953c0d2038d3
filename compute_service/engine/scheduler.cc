#include "compute_service/engine/scheduler.h"

#include <algorithm>
#include <cstdlib>

#include "compute_service/backend/tensor.h"

namespace lockstep::compute {

Scheduler::Scheduler(const Plan& plan)
    : max_batch_count_(plan.max_batch_count),
      prefill_chunk_token_count_(plan.prefill_chunk_token_count),
      window_token_count_(plan.window_token_count),
      pool_(plan.kv.page_count),
      window_pool_(plan.kv.window_page_count) {
  pass_.reserve(max_batch_count_);
}

void Scheduler::Add(std::unique_ptr<Sequence> sequence) {
  sequences_.push_back(std::move(sequence));
}

void Scheduler::ReleasePages(Sequence& sequence) {
  pool_.Release(sequence.pages);
  window_pool_.Release(sequence.window_pages);
}

void Scheduler::CountCacheFull(Sequence& sequence) {
  if (!std::exchange(sequence.lacks_pages, true)) ++cache_full_total_;
}

void Scheduler::MoveWindows() {
  const AttentionSpec window = {.window_token_count = window_token_count_};
  for (int i = 0; i < running_count_; ++i) {
    Sequence& sequence = *sequences_[i];
    // The last committed token runs again if the one after it is dropped.
    const int earliest = std::min(sequence.cached_count, sequence.committed_count() - 1);
    window_pool_.ReleaseBefore(sequence.window_pages, window.FirstVisiblePosition(earliest));
  }
  for (const auto& [sequence, token_count, _] : pass_) {
    if (!window_pool_.Grow(sequence->window_pages, sequence->cached_count + token_count)) {
      std::abort();  // The plan is wrong.
    }
  }
}

void Scheduler::GrowOrPreempt() {
  for (int i = 0; i < running_count_;) {
    Sequence& sequence = *sequences_[i];
    if (std::exchange(sequence.starts_anew, false)) ReleasePages(sequence);
    if (sequence.blocked() || pool_.Grow(sequence.pages, sequence.runnable_count())) {
      ++i;
      continue;
    }
    Sequence& youngest = *sequences_[--running_count_];
    ReleasePages(youngest);
    CountCacheFull(youngest);
    youngest.cached_count = 0;
    ++preemption_total_;
  }
}

std::span<const Work> Scheduler::NextPass() {
  GrowOrPreempt();
  pass_.clear();
  int chunk_left = prefill_chunk_token_count_;
  for (int i = 0; i < std::min<int64_t>(max_batch_count_, std::ssize(sequences_)); ++i) {
    Sequence& sequence = *sequences_[i];
    if (i == running_count_) {
      // A sequence starts only with pages for its whole prompt, so that a prefill is seldom lost.
      if (chunk_left == 0) break;
      if (!pool_.Grow(sequence.pages, sequence.runnable_count())) {
        CountCacheFull(sequence);
        break;
      }
      sequence.lacks_pages = sequence.starts_anew = false;
      sequence.Start();
      ++running_count_;
    }
    if (sequence.blocked()) continue;
    int token_count = sequence.runnable_count() - sequence.cached_count;
    if (token_count > 1) {
      token_count = std::min(token_count, chunk_left);
      chunk_left -= token_count;
    }
    const Rounding rounding = sequence.is_redone() ? Rounding::kNone : Rounding::kToPrecision;
    if (token_count > 0) pass_.push_back({&sequence, token_count, rounding});
  }
  if (window_token_count_ > 0) MoveWindows();
  return pass_;
}

std::vector<std::unique_ptr<Sequence>> Scheduler::TakeFinished() {
  std::vector<std::unique_ptr<Sequence>> finished;
  const int was_running_count = running_count_;
  for (int i = 0; i < std::ssize(sequences_); ++i) {
    if (!sequences_[i]->finished()) continue;
    ReleasePages(*sequences_[i]);
    if (i < was_running_count) --running_count_;
    finished.push_back(std::move(sequences_[i]));
  }
  std::erase(sequences_, nullptr);
  return finished;
}

}  // namespace lockstep::compute
