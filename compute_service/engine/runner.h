// The model runner. It owns the device, the weights and the KV cache's memory, and turns the
// scheduler's work into forward passes. Not thread-safe.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compute_service/engine/plan.h"
#include "compute_service/engine/scheduler.h"
#include "compute_service/model/forward.h"
#include "compute_service/model/rope_rows.h"

namespace lockstep::compute {

// A request to sample one token from the logits of one row of a pass.
struct SampleRow {
  int row = 0;
  SamplingQuery query;

  // Set by Choose.
  Choice choice;
  HeadMode mode = HeadMode::kWhole;
  std::optional<double> redo_seconds;  // Set if the margin gate had the LM head recomputed in FP32.
};

class Runner {
 public:
  static absl::StatusOr<std::unique_ptr<Runner>> Create(const Checkpoint& checkpoint,
                                                        const Plan& plan);

  Runner(std::unique_ptr<Device> device, Weights weights, KvCache cache,
         const Activations& activations, RopeRows rope, const Plan& plan);

  const std::string& weights_hash() const { return weights_.hash; }

  // Starts the model's layers. The items of `pass` get consecutive rows, in order.
  void StartPass(std::span<const Work> pass, Rounding rounding);

  // Runs the LM head and the sampler on rows of the current pass, and waits for the device. It may
  // be called several times for one pass.
  absl::Status Choose(std::span<SampleRow> samples);

 private:
  enum class Rows { kAll, kSampled };

  // Fills `runs_`, `tokens_` and `pass_rows_`.
  Batch BatchOf(std::span<const Work> pass, Rows rows);
  // Whether the layers that store nothing can leave out some rows: see CachingLayerCount.
  bool CanSkipRows(std::span<const Work> pass) const;
  int ResidualRowOf(const SampleRow& sample) const;
  absl::Status ChooseTogether(std::span<SampleRow> samples);
  // Fills `ordered_`, `rows_` and `queries_`.
  HeadRows SortByHeadMode(std::span<SampleRow> samples);

  const std::unique_ptr<Device> device_;
  const Weights weights_;
  const KvCache cache_;
  const Activations activations_;
  RopeRows rope_;
  const float margin_;
  const bool has_sharing_layers_;
  Rounding rounding_ = Rounding::kToPrecision;

  // These buffers are sized for the largest pass.
  std::vector<Run> runs_;
  std::vector<TokenId> tokens_;
  std::vector<int> pass_rows_;       // The row of the pass that each row of the last batch was.
  std::vector<SampleRow*> ordered_;  // The next three vectors are parallel to this one.
  std::vector<int> rows_;
  std::vector<SamplingQuery> queries_;
  std::vector<Choice> choices_;
};

}  // namespace lockstep::compute
