// A checkpoint's multi-token-prediction head as the draft model (DeepSeek-V3, 2024, as Qwen3.5 has
// it). Its input at position p is the served model's last hidden state at p and the token at p + 1,
// and it predicts the token at p + 2. For a further token, its own output stands in for the hidden
// state.
//
// The hidden states exist only during a pass, so the head stores its keys and values after every
// pass. It keeps them under the sequence's own page numbers, and so shares in the prefix cache. The
// last position of a shared page may then have been computed for another next token, which can
// only make a guess worse.

#include <algorithm>

#include "compute_service/engine/speculation/draft_model.h"

namespace lockstep::compute {
namespace {

class PredictionHead final : public DraftModel {
 public:
  PredictionHead(std::unique_ptr<Runner> runner, NormWeights model_norm, Tensor joined,
                 Tensor hidden_states)
      : runner_(std::move(runner)),
        ops_(runner_->device().ops()),
        model_norm_(model_norm),
        joined_(joined),
        hidden_states_(hidden_states) {}

  void FollowPass(std::span<const Work> pass) override {
    input_.Clear();
    states_.clear();
    rows_.clear();
    for (const Work& work : pass) {
      const Sequence& sequence = *work.sequence;
      const int last = sequence.token_count() - 2;
      if (last >= work.first_position && last < work.first_position + work.token_count) {
        states_.push_back({sequence.id(), last});
        rows_.push_back(static_cast<int>(input_.tokens.size()) + last - work.first_position);
      }
      input_.items.push_back({&sequence.cache().tables(), work.first_position, work.token_count});
      // The positions of rejected draft tokens will be stored again.
      for (int i = 0; i < work.token_count; ++i)
        input_.tokens.push_back(sequence.tokens()[std::min(work.first_position + i, last) + 1]);
    }
    runner_->StartPass(input_, [&](const Batch& batch) {
      const Tensor joined = joined_.Rows(0, static_cast<int>(batch.tokens.size()));
      ops_.RmsNorm(residual().Rows(0, joined.row_count), model_norm_, HiddenHalfOf(joined));
      if (!rows_.empty()) {
        ops_.SelectRows(HiddenHalfOf(joined), rows_,
                        hidden_states_.Rows(0, static_cast<int>(rows_.size())));
      }
      StorePredictionKv(ops_, runner_->weights(), batch, runner_->cache(), runner_->activations(),
                        joined);
    });
  }

  std::optional<int> Prepare(const Prefix& prefix) override {
    if (IndexOf(prefix) == std::ssize(states_) || StepCountOf(prefix) < 1) return std::nullopt;
    return StepCountOf(prefix);
  }

  // Each position needs the output of the one before it. A prefix that lags further behind starts
  // earlier, so that all end in the last pass.
  PassLoad Start(std::span<Prefix> prefixes) override {
    int most_count = 0;
    for (const Prefix& prefix : prefixes) most_count = std::max(most_count, StepCountOf(prefix));
    PassLoad load;
    for (int left_count = most_count; left_count > 0; --left_count) {
      input_.Clear();
      rows_.clear();
      for (Prefix& prefix : prefixes) {
        if (StepCountOf(prefix) < left_count) continue;
        prefix.row = static_cast<int>(rows_.size());
        const int position = states_[rows_.emplace_back(IndexOf(prefix))].position++;
        input_.items.push_back({&prefix.sequence->cache().tables(), position, 1});
        input_.tokens.push_back(prefix.TokenAt(position + 1));
        load.AddRun(position, 1);
      }
      runner_->StartPass(input_, [&](const Batch& batch) { Step(batch); });
    }
    return load;
  }

  Runner& runner() override { return *runner_; }

 private:
  // Says what a row of `hidden_states_` is.
  struct State {
    RequestId id;
    int position;
  };

  static Tensor HiddenHalfOf(Tensor joined) {
    return joined.Columns(joined.column_count / 2, joined.column_count / 2);
  }
  Tensor residual() const { return runner_->activations().residual; }

  int IndexOf(const Prefix& prefix) const {
    return static_cast<int>(std::ranges::find(states_, prefix.sequence->id(), &State::id) -
                            states_.begin());
  }
  int StepCountOf(const Prefix& prefix) const {
    return prefix.token_count() - 1 - states_[IndexOf(prefix)].position;
  }

  void Step(const Batch& batch) {
    const Tensor joined = joined_.Rows(0, static_cast<int>(rows_.size()));
    ops_.SelectRows(hidden_states_, rows_, HiddenHalfOf(joined));
    ForwardPrediction(ops_, runner_->weights(), batch, runner_->cache(), runner_->activations(),
                      joined);
    for (int row = 0; row < joined.row_count; ++row) {
      ops_.RmsNorm(residual().Rows(row, 1), runner_->weights().final_norm,
                   hidden_states_.Rows(rows_[row], 1));
    }
  }

  const std::unique_ptr<Runner> runner_;
  Ops& ops_;
  const NormWeights model_norm_;
  const Tensor joined_;         // [token, 2 * hidden]
  const Tensor hidden_states_;  // [sequence, hidden]: each sequence's next input.
  std::vector<State> states_;
  PassInput input_;
  std::vector<int> rows_;
};

absl::StatusOr<Tensor> AllocateTensor(Device& device, int row_count, int column_count) {
  const size_t stride = column_count;
  ASSIGN_OR_RETURN(float* data, device.Allocate<float>(row_count * stride));
  return Tensor{data, row_count, column_count, stride};
}

}  // namespace

absl::StatusOr<std::unique_ptr<DraftModel>> MakePredictionHead(const Checkpoint& checkpoint,
                                                               const Plan& plan,
                                                               const Runner& model) {
  const int width = checkpoint.spec.hidden_size;
  ASSIGN_OR_RETURN(std::unique_ptr<Runner> runner, model.CreateForPredictionHead(checkpoint, plan));
  ASSIGN_OR_RETURN(const Tensor joined,
                   AllocateTensor(model.device(), plan.max_row_count(), 2 * width));
  ASSIGN_OR_RETURN(const Tensor hidden_states,
                   AllocateTensor(model.device(), plan.max_batch_count, width));
  return std::make_unique<PredictionHead>(std::move(runner), model.weights().final_norm, joined,
                                          hidden_states);
}

}  // namespace lockstep::compute
