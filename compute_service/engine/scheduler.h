// The continuous-batching scheduler, with chunked prefill. It decides which tokens each forward
// pass computes. Not thread-safe.
//
// Every decoding sequence gets one token in every pass. Prompts share one prefill chunk in the same
// pass, oldest first, but up to half of the chunk may go to a shorter prompt, so that a long prompt
// does not block other requests. What is left of the chunk goes to draft tokens that are likely
// enough to be accepted to justify their cost. For example, with a chunk of 128 tokens, three
// decoding sequences and a prompt of 100 tokens, a pass has 103 rows, and up to 28 more for drafts.
//
// When the KV cache runs out of pages, the youngest sequence is preempted: it releases its pages
// and is recomputed later. The oldest sequence always makes progress, since one full context fits
// in the cache. A sequence whose mask is long overdue is also preempted if a waiting sequence needs
// its slot or its pages, so that a lost grammar service does not block other requests.

#pragma once

#include <deque>
#include <memory>
#include <span>
#include <vector>

#include "compute_service/engine/counters.h"
#include "compute_service/engine/plan.h"
#include "compute_service/engine/speculation/draft_planner.h"
#include "compute_service/engine/work.h"

namespace lockstep::compute {

class Scheduler {
 public:
  // `drafts` and `counters` must outlive it.
  Scheduler(const Plan& plan, DraftPlanner& drafts, EngineCounters& counters);

  void Add(std::unique_ptr<Sequence> sequence);

  // Schedules the next pass. The result is valid until the next call, and is empty if every running
  // sequence is blocked on a mask.
  std::span<const Work> NextPass();

  // Takes out the sequences that have finished, and frees their pages.
  std::vector<std::unique_ptr<Sequence>> TakeFinished();

  // The running sequences in order of admission, followed by the waiting sequences.
  const std::deque<std::unique_ptr<Sequence>>& sequences() const { return sequences_; }
  int running_count() const { return running_count_; }
  int waiting_count() const { return static_cast<int>(sequences_.size()) - running_count_; }
  const Paging& paging() const { return paging_; }

 private:
  void Publish(Sequence& sequence);
  // Reuses what the prefix cache has, and allocates pages for the sequence's other tokens. Returns
  // false if too few pages are free.
  bool ReservePages(Sequence& sequence);
  // Releases a running sequence's pages, and moves it to the front of the waiting queue.
  void Preempt(int index);
  bool PreemptOverdue();
  void GrowOrPreempt();
  void Admit();
  // Whether an older sequence in this pass is about to compute the page that `sequence` needs next.
  // It is then cheaper to wait and take that page from the prefix cache.
  bool WaitsForSharedPrefix(const Sequence& sequence);
  // Divides the prefill chunk among the prompts, and returns how many rows they take.
  int DividePrefillChunk();
  // Makes sure that the sequence has pages for `token_count` tokens, if they can be spared.
  bool GrowForDraft(Sequence& sequence, int token_count);
  void CountCacheFull(Sequence& sequence);

  const Plan plan_;
  DraftPlanner& drafts_;
  EngineCounters& counters_;
  Paging paging_;
  std::deque<std::unique_ptr<Sequence>> sequences_;
  int running_count_ = 0;
  std::vector<Work> pass_;
  std::vector<Work*> prompts_;
};

}  // namespace lockstep::compute
