// The model runner. It owns the device, the weights and the KV cache's memory, and turns runs
// of tokens into forward passes. Not thread-safe.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compute_service/backend/cpu/thread_pool.h"
#include "compute_service/engine/plan.h"
#include "compute_service/kv/paging.h"
#include "compute_service/model/forward.h"
#include "compute_service/model/rope_rows.h"

namespace lockstep::compute {

// The input of a forward pass. Its runs get consecutive rows, in order.
struct PassInput {
  // Consecutive tokens of one sequence, whose pages are allocated.
  struct Item {
    const PageTables* tables;
    int first_position;
    int token_count;
    int unsampled_count = 0;  // No token will be sampled from the logits of this many first rows.
  };

  void Clear() {
    items.clear();
    tokens.clear();
  }

  std::vector<Item> items;
  std::vector<TokenId> tokens;  // [row]
};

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
  // See CreateDevice for `threads`.
  static absl::StatusOr<std::unique_ptr<Runner>> Create(const Checkpoint& checkpoint,
                                                        const Plan& plan,
                                                        std::shared_ptr<ThreadPool> threads);
  // A runner for the checkpoint's prediction head. It shares this one's device and activations, and
  // its KV cache has the page numbers of the full-attention group.
  absl::StatusOr<std::unique_ptr<Runner>> CreateForPredictionHead(const Checkpoint& checkpoint,
                                                                  Plan plan) const;

  Runner(std::shared_ptr<Device> device, Weights weights, KvCache cache,
         const Activations& activations, RopeRows rope, const Plan& plan);

  Device& device() const { return *device_; }
  const Weights& weights() const { return weights_; }
  const KvCache& cache() const { return cache_; }
  const Activations& activations() const { return activations_; }
  int logit_count() const { return activations_.logits.column_count; }

  // Starts the model's layers. While a GPU runs them, it prepares the next pass's rope rows.
  void StartPass(const PassInput& input, Rounding rounding);
  // The same, with `operations` in place of the layers.
  void StartPass(const PassInput& input, absl::FunctionRef<void(const Batch&)> operations);

  // Runs the LM head and the sampler on rows of the current pass, and waits for the device. It may
  // be called several times for one pass.
  absl::Status Choose(std::span<SampleRow> samples);

 private:
  enum class Rows { kAll, kSampled };

  // Fills `runs_`, `tokens_` and `pass_rows_`.
  Batch BatchOf(const PassInput& input, Rows rows);
  // Whether the layers that store nothing can leave out some rows: see CachingLayerCount.
  bool CanSkipRows(const PassInput& input) const;
  int ResidualRowOf(const SampleRow& sample) const;
  absl::Status ChooseTogether(std::span<SampleRow> samples);
  // Fills `ordered_`, `rows_` and `queries_`.
  HeadRows SortByHeadMode(std::span<SampleRow> samples);

  const std::shared_ptr<Device> device_;
  const Weights weights_;
  const KvCache cache_;
  const Activations activations_;
  RopeRows rope_;
  const float margin_;
  const bool has_sparse_head_;
  const bool has_sharing_layers_;
  const size_t cache_group_count_;
  const bool has_states_;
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
