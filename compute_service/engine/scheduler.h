// Decides which tokens each pass takes. Not thread-safe.
//
// Every decoding sequence gets its token in every pass, and prompts share one chunk beside them:
// the oldest first, but with up to half for shorter ones, so that a long prompt holds up nobody.
// What is left of the chunk goes to drafts, as far as they are likely to pay.
//
// When the pages run out, the youngest sequence gives up its own and is computed again later. The
// oldest always goes on, since one context fits in the cache. One whose mask is long overdue makes
// way likewise for one that could run, so that a lost grammar service holds up no other request.

#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "compute_service/backend/ops.h"
#include "compute_service/engine/counters.h"
#include "compute_service/engine/plan.h"
#include "compute_service/engine/sequence.h"

namespace lockstep::compute {

// The next `token_count` tokens of a sequence that are not in the cache. They have their pages.
struct Work {
  Sequence* sequence;
  int token_count;
  Rounding rounding;  // As the sequence stood when it was scheduled.
};

class Scheduler {
 public:
  // `counters` must outlive it.
  Scheduler(const Plan& plan, EngineCounters& counters);

  void Add(std::unique_ptr<Sequence> sequence);

  // Valid until the next call. Empty if every running sequence is blocked.
  std::span<const Work> NextPass();

  // Takes out the sequences that have finished, and frees their pages.
  std::vector<std::unique_ptr<Sequence>> TakeFinished();

  // Running ones first, in the order of their admission, and then the queue.
  const std::deque<std::unique_ptr<Sequence>>& sequences() const { return sequences_; }
  int running_count() const { return running_count_; }
  int waiting_count() const { return static_cast<int>(sequences_.size()) - running_count_; }
  const Paging& paging() const { return paging_; }

 private:
  void Publish(Sequence& sequence);
  // Takes what the prefix cache has, and pages for all its other tokens.
  bool Provide(Sequence& sequence);
  // Moves a running sequence to the head of the queue, without its pages.
  void Preempt(int index);
  bool PreemptOverdue();
  void GrowOrPreempt();
  void Admit();
  // Whether an older sequence in the pass is about to compute this one's next page.
  bool IsServedByAnother(const Sequence& sequence) const;
  // Returns the rows that the prompts take.
  int ShareChunk();
  void AddDrafts(int row_count);
  void CountCacheFull(Sequence& sequence);

  const Plan plan_;
  EngineCounters& counters_;
  Paging paging_;
  std::deque<std::unique_ptr<Sequence>> sequences_;
  int running_count_ = 0;
  std::vector<Work> pass_;
  std::vector<Work*> prompts_;
  std::vector<std::pair<float, Work*>> draft_tokens_;  // With the chance that each is taken.
};

}  // namespace lockstep::compute
