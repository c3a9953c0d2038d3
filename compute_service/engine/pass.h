// Runs one step of the engine: a forward pass over the scheduled tokens, and then sampling. Not
// thread-safe.
//
// The layers run once, with one row for each token. The LM head and the sampler then run in rounds,
// until no sequence can sample another token from the rows that were computed. Plain decoding takes
// one round. With draft tokens, a round also samples the later positions in advance, under the
// prefetched masks. Such a sample is used only if all draft tokens before it were accepted and its
// query turns out to be the right one. Otherwise, if its row is still valid, the position is
// sampled in a later round. So every token is sampled exactly as it would be without a draft.
//
// Here a sample is one draw of a token, not one of a request's `n` outputs. Its query
// (SamplingQuery) is what the draw depends on besides the logits: the mask, the position, the
// sampling settings and the penalties.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compute_service/engine/counters.h"
#include "compute_service/engine/runner.h"
#include "compute_service/engine/speculation/draft_planner.h"

namespace lockstep::compute {

class Pass {
 public:
  // `drafts` and `counters` must outlive it.
  Pass(const Plan& plan, std::unique_ptr<Runner> runner, DraftPlanner& drafts,
       EngineCounters& counters);

  // An error means that the device is lost.
  absl::Status Run(std::span<const Work> work);

  // Calls Sequence::AwaitMask, and adds the time spent waiting to the counters.
  void AwaitMask(Sequence& sequence, Clock::time_point deadline);

 private:
  // One sequence's rows, and its samples in this round.
  struct Part {
    Sequence* sequence;
    int first_row;
    int first_position;
    int first_sample = 0;
    int sample_count = 0;
  };

  absl::Status RunWith(Rounding rounding, std::span<const Work> all);
  void Start(Rounding rounding);
  void GatherSamples();
  void AcceptSamples(const Part& part);
  // Whether the logits and the mask for the sequence's next token are both available. Waits for the
  // mask until `deadline`.
  bool CanChoose(const Part& part, Clock::time_point deadline);

  const std::unique_ptr<Runner> runner_;
  const size_t max_query_count_;
  const bool may_redo_;
  DraftPlanner& drafts_;
  EngineCounters& counters_;

  std::vector<Work> work_;
  PassInput input_;
  std::vector<Part> parts_;
  std::vector<SamplingQuery> queries_;
  std::vector<SampleRow> samples_;
};

}  // namespace lockstep::compute
