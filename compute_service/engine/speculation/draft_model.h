// A model that guesses the served model's next tokens: a smaller one (separate_draft_model.cc), or
// the checkpoint's own multi-token-prediction head (prediction_head.cc). Nothing that it computes
// reaches an output. Not thread-safe.

#pragma once

#include <memory>
#include <optional>
#include <span>

#include "compute_service/engine/runner.h"
#include "compute_service/engine/speculation/pass_cost.h"
#include "compute_service/engine/work.h"

namespace lockstep::compute {

class DraftModel {
 public:
  // A sequence and its draft so far, after which the next token is to be guessed.
  struct Prefix {
    int token_count() const { return sequence->token_count() + static_cast<int>(draft.size()); }
    TokenId TokenAt(int position) const {
      const int known_count = sequence->token_count();
      return position < known_count ? sequence->tokens()[position] : draft[position - known_count];
    }

    const Sequence* sequence;
    std::span<const TokenId> draft;
    // Set by Start: the row of runner()'s pass with that token's logits, unless the model has not
    // read all of the sequence yet.
    std::optional<int> row;
  };

  virtual ~DraftModel() = default;

  // Returns how many tokens of the prefix it has yet to read, and reserves room for them. Returns
  // nothing if it cannot guess after this prefix. The sequence must have pages for its draft.
  virtual std::optional<int> Prepare(const Prefix& prefix) = 0;
  // Starts one step for prefixes that have been prepared, and returns what that computes.
  virtual PassLoad Start(std::span<Prefix> prefixes) = 0;
  virtual Runner& runner() = 0;

  // Call it after each pass of the served model, before anything else uses its activations.
  virtual void FollowPass(std::span<const Work> /*pass*/) {}
  // Frees what it holds for a sequence.
  virtual void Forget(const Sequence& /*sequence*/) {}
};

// `plan` is the draft model's own.
std::unique_ptr<DraftModel> MakeSeparateDraftModel(std::unique_ptr<Runner> runner, const Plan& plan,
                                                   std::shared_ptr<const Vocabulary> vocabulary);

// `model` is the served model's runner, and `plan` its plan.
absl::StatusOr<std::unique_ptr<DraftModel>> MakePredictionHead(const Checkpoint& checkpoint,
                                                               const Plan& plan,
                                                               const Runner& model);

}  // namespace lockstep::compute
