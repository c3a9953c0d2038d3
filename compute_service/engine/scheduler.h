// Decides which tokens each pass takes, first come first served. Not thread-safe.
//
// Every decoding sequence gets its token in every pass, and prompts share one chunk beside them.
// When the pages run out, the youngest sequence gives up its own and is computed again later. The
// oldest always goes on, since one context fits in the cache.
//
// Window layers take their pages a pass at a time, and give back those behind the window. The plan
// gives them enough never to run out first.

#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <span>
#include <vector>

#include "compute_service/backend/ops.h"
#include "compute_service/engine/plan.h"
#include "compute_service/engine/sequence.h"
#include "compute_service/kv/page_pool.h"

namespace lockstep::compute {

// The next `token_count` tokens of a sequence that are not in the cache. They have their pages.
struct Work {
  Sequence* sequence;
  int token_count;
  Rounding rounding;  // As the sequence stood when it was scheduled.
};

class Scheduler {
 public:
  explicit Scheduler(const Plan& plan);

  void Add(std::unique_ptr<Sequence> sequence);

  // Valid until the next call. Empty if every running sequence is blocked.
  std::span<const Work> NextPass();

  // Takes out the sequences that have finished, and frees their pages.
  std::vector<std::unique_ptr<Sequence>> TakeFinished();

  // Running ones first, each kind from the oldest.
  const std::deque<std::unique_ptr<Sequence>>& sequences() const { return sequences_; }
  int running_count() const { return running_count_; }
  int waiting_count() const { return static_cast<int>(sequences_.size()) - running_count_; }
  const PagePool& pages() const { return pool_; }
  const PagePool& window_pages() const { return window_pool_; }
  // How often a sequence was sent back to the queue, or first kept in it, for lack of pages.
  int64_t cache_full_total() const { return cache_full_total_; }
  int64_t preemption_total() const { return preemption_total_; }

 private:
  void GrowOrPreempt();
  void MoveWindows();
  void ReleasePages(Sequence& sequence);
  void CountCacheFull(Sequence& sequence);

  const int max_batch_count_;
  const int prefill_chunk_token_count_;
  const int window_token_count_;
  PagePool pool_;
  PagePool window_pool_;
  std::deque<std::unique_ptr<Sequence>> sequences_;
  int running_count_ = 0;
  int64_t preemption_total_ = 0;
  int64_t cache_full_total_ = 0;
  std::vector<Work> pass_;
};

}  // namespace lockstep::compute
