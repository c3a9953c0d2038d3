// Runs one step's work: the layers once, and then the head in rounds, until no sequence has a row
// left to choose a token from. A plain step has one round. Not thread-safe.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compute_service/engine/counters.h"
#include "compute_service/engine/runner.h"

namespace lockstep::compute {

class Pass {
 public:
  // `counters` must outlive it.
  Pass(const Plan& plan, std::unique_ptr<Runner> runner, EngineCounters& counters);

  // An error means that the device is lost.
  absl::Status Run(std::span<const Work> work);

  // As Sequence::AwaitMask, and counts the wait.
  void AwaitMask(Sequence& sequence, Clock::time_point deadline);

 private:
  // One sequence's rows, and its picks in this round.
  struct Part {
    Sequence* sequence;
    int first_row;
    int first_position;
    int first_pick = 0;
    int pick_count = 0;
  };

  absl::Status RunWith(Rounding rounding, std::span<const Work> all);
  void GatherPicks();
  void TakePicks(const Part& part);
  // Whether the sequence has the row and the mask for its next token.
  bool CanChoose(const Part& part, Clock::time_point deadline);

  const std::unique_ptr<Runner> runner_;
  const size_t max_query_count_;
  const bool may_redo_;
  EngineCounters& counters_;

  std::vector<Work> work_;
  std::vector<Part> parts_;
  std::vector<SamplingQuery> queries_;
  std::vector<Pick> picks_;
};

}  // namespace lockstep::compute
