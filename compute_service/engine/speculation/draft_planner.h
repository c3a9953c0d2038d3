// Decides which draft tokens each pass verifies. Not thread-safe.
//
// An accepted token saves the time that a token usually takes, and verifying it costs a row, whose
// price PassCost measures. Each sequence's Drafter proposes tokens, and a draft model may add more
// (model_drafter.h). They are then taken in order of falling acceptance probability, up to the
// point at which the expected saving is greatest. For example, if a token takes 80 ms and a further
// row 8 ms, a draft token needs a probability above 0.1.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compute_service/engine/speculation/model_drafter.h"

namespace lockstep::compute {

class DraftPlanner {
 public:
  struct Parts {
    PassCost::Prior cost_prior;
    std::unique_ptr<ModelDrafter> model;  // May be null.
  };

  // `counters` must outlive it.
  DraftPlanner(Parts parts, EngineCounters& counters)
      : cost_(parts.cost_prior), model_(std::move(parts.model)), counters_(counters) {}

  // Adds at most `spare_row_count` draft tokens to the sequences of `pass` that are decoding.
  void AddDrafts(std::span<Work> pass, int spare_row_count, GrowPages grow);
  // Call it once the pass has sampled all that it can, with the time that it took.
  void EndPass(std::span<const Work> pass, double seconds);
  // Call it when a sequence leaves the batch.
  void Forget(const Sequence& sequence);

  // Whether the draft model guessed for the last pass.
  bool is_using_model() const { return model_ && model_->was_asked(); }

 private:
  struct Candidate {
    float chance;
    Draft* draft;
  };

  // Leaves in `candidates_` the tokens that are worth verifying.
  void ChooseCandidates(const DraftPrices& prices);

  PassCost cost_;
  const std::unique_ptr<ModelDrafter> model_;
  EngineCounters& counters_;
  // Moving averages, for each decoding sequence and pass: the tokens that were expected, and the
  // time, in passes without drafts.
  double usual_yield_ = 1;
  double usual_time_ = 1;

  std::vector<Draft> drafts_;
  std::vector<Candidate> candidates_;
};

}  // namespace lockstep::compute
