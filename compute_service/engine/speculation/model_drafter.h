// Lengthens drafts with a DraftModel, for as long as each step is expected to save more time than
// it takes. Not thread-safe.
//
// A step guesses one token for each sequence in it, under that sequence's own sampling settings and
// noise, and under its mask if that arrives in time. With the same noise, two similar distributions
// mostly give the same token. At a position where the grammar or the prompt proposes a token that
// is about as likely to be right, that token is taken and the model is not asked.
//
// The model's own probability for its guess says much about whether the guess is right. So there is
// an acceptance rate for each of a few levels of confidence, for each request and, as its prior,
// for all requests together. A draft therefore ends soon after an unsure token, and a useless model
// soon stops being asked. To notice when that changes, it still gets 1% of the time.

#pragma once

#include <array>
#include <deque>
#include <map>

#include "compute_service/engine/counters.h"
#include "compute_service/engine/speculation/acceptance_rate.h"
#include "compute_service/engine/speculation/draft.h"
#include "compute_service/engine/speculation/draft_model.h"

namespace lockstep::compute {

// What the served model's next pass looks like before any draft token.
struct DraftPrices {
  const PassCost& cost;
  PassLoad load;
  double token_seconds;  // The time that an accepted token saves.
  int spare_row_count;
};

class ModelDrafter {
 public:
  ModelDrafter(std::unique_ptr<DraftModel> model, PassCost::Prior cost_prior,
               std::shared_ptr<const Vocabulary> vocabulary)
      : model_(std::move(model)), cost_(cost_prior), vocabulary_(std::move(vocabulary)) {}

  void BeginPass() { was_asked_ = false; }
  // Whether the model has guessed since BeginPass.
  bool was_asked() const { return was_asked_; }

  // Returns the seconds that its steps should have taken, by the measured prices.
  double Extend(std::span<Draft> drafts, const DraftPrices& prices, GrowPages grow,
                EngineCounters& counters);
  // Compares the guesses with what the served model has sampled in a pass of this length.
  void EndPass(std::span<const Work> pass, double seconds);
  void Forget(const Sequence& sequence);

 private:
  static constexpr size_t kLevelCount = 4;

  struct Rates {
    std::array<AcceptanceRate, kLevelCount> by_level;
    AcceptanceRate overall;
  };

  struct Guess {
    int position;
    TokenId token;
    size_t level;
  };

  struct SequenceStats {
    Rates rates;
    int pass_count = 0;
    // The guesses for the current pass, and the draft that they assumed.
    std::vector<Guess> guesses;
    std::vector<TokenId> draft;
    int first_position = 0;
  };

  // Returns the seconds that asking the model for the draft's next token is expected to save,
  // without the cost of a step.
  double GainOfAsking(const Draft& draft, const DraftPrices& prices);
  // Moves on along the proposal to a position at which the model is worth asking, and prepares that
  // prefix. Returns its gain, or nothing if the draft is finished.
  std::optional<double> PreparePrefix(Draft& draft, const DraftPrices& prices, double step_seconds,
                                      GrowPages grow);
  // Whether the model should be asked about this draft only to learn its cost and accuracy.
  bool PrepareExploration(const Draft& draft);
  // The cost of reading more than one token for a prefix.
  double CatchUpSeconds(const DraftModel::Prefix& prefix, int unread_count) const;
  // Runs one step for `asked_`, and leaves there the drafts that may grow further.
  double Step(EngineCounters& counters);
  std::optional<SamplingQuery> QueryFor(const Draft& draft, Clock::time_point deadline);
  bool TakeGuess(const Choice& choice, Draft& draft);

  const std::unique_ptr<DraftModel> model_;
  PassCost cost_;
  const std::shared_ptr<const Vocabulary> vocabulary_;
  Rates shared_rates_;
  std::map<RequestId, SequenceStats> stats_;
  int64_t step_count_ = 0;
  double exploration_seconds_ = 0;  // What exploration may still spend.
  bool was_asked_ = false;

  std::vector<Draft*> asked_;
  std::vector<DraftModel::Prefix> prefixes_;
  std::vector<SampleRow> samples_;
  std::deque<TokenMask> narrowed_masks_;
};

}  // namespace lockstep::compute
