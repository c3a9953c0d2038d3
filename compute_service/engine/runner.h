// Holds the model on its device, and turns the scheduler's work into passes. Not thread-safe.

#pragma once

#include <memory>
#include <span>
#include <vector>

#include "compute_service/engine/plan.h"
#include "compute_service/engine/scheduler.h"
#include "compute_service/model/forward.h"

namespace lockstep::compute {

// A token to choose after one row of a pass.
struct Pick {
  int row = 0;
  SamplingQuery query;

  // Set by Choose.
  Choice choice;
  HeadWay way = HeadWay::kWhole;
  std::optional<double> redo_seconds;  // If the margin gate had the head redone.
};

class Runner {
 public:
  static absl::StatusOr<std::unique_ptr<Runner>> Create(const Checkpoint& checkpoint,
                                                        const Plan& plan);

  Runner(std::unique_ptr<Device> device, Weights weights, KvCache cache,
         const Activations& activations, RopeTable rope, const Plan& plan);

  const std::string& weights_hash() const { return weights_.hash; }

  // Starts the layers. Each piece of work takes the next rows, in order.
  void StartPass(std::span<const Work> pass, Rounding rounding);

  // Runs the head on rows of that pass, and waits for the device. It may be called again.
  absl::Status Choose(std::span<Pick> picks);

 private:
  absl::Status ChooseTogether(std::span<Pick> picks);
  // Fills `ordered_`, `rows_` and `queries_`.
  HeadRows Order(std::span<Pick> picks);

  const std::unique_ptr<Device> device_;
  const Weights weights_;
  const KvCache cache_;
  const Activations activations_;
  const RopeTable rope_;
  const float margin_;
  Rounding rounding_ = Rounding::kToPrecision;

  // Room for the largest pass.
  std::vector<Run> runs_;
  std::vector<TokenId> tokens_;
  std::vector<float> rope_rows_;
  std::vector<Pick*> ordered_;  // The next three have an entry for each of these.
  std::vector<int> rows_;
  std::vector<SamplingQuery> queries_;
  std::vector<Choice> choices_;
};

}  // namespace lockstep::compute
