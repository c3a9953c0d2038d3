// A few layers of a synthetic model on the GPU, whose operations can be timed one by one. An
// operation takes the layers in turn, so that it finds no weights in the GPU's cache.

#pragma once

#include "benchmarks/gpu_check/parts.h"
#include "compute_service/model/forward.h"

namespace lockstep::compute {

struct PassShape {
  int run_count = 1;
  int row_count = 1;       // Of each run.
  int position_count = 0;  // Of each run, with its rows.
};

struct Operation {
  std::string name;
  std::function<void(const Layer&, KvPages)> run;
  std::optional<Matrix> matrix;  // Of a product.
  Tensor output;                 // Of a product or the whole pass.
};

class Workbench {
 public:
  static absl::StatusOr<std::unique_ptr<Workbench>> Create(const Subject& subject);

  GpuDevice& device() { return *device_; }
  int max_row_count() const { return activations_.residual.row_count; }

  // Runs a whole pass, which leaves inputs for its operations. They are valid until the next call.
  absl::StatusOr<std::vector<Operation>> Prepare(PassShape shape);
  // For one call, as part of a graph, under these settings.
  absl::StatusOr<double> SecondsOf(const Operation& operation, std::string_view tuning);
  // The last pass as one operation. Its output is the residual.
  Operation WholePass();
  // Of some rows that a product or the whole pass writes, under the last settings.
  absl::StatusOr<std::string> HashOf(const Operation& product);

 private:
  Workbench(std::unique_ptr<GpuDevice> device, Weights weights, KvCache cache,
            const Activations& activations)
      : device_(std::move(device)),
        weights_(std::move(weights)),
        cache_(std::move(cache)),
        activations_(activations) {}

  std::vector<Operation> OperationsOf(const Activations& a);

  std::unique_ptr<GpuDevice> device_;
  Weights weights_;
  KvCache cache_;
  Activations activations_;
  // The last pass.
  std::vector<int> pages_;
  std::vector<int> window_pages_;
  std::vector<Run> runs_;
  std::vector<TokenId> tokens_;
  std::vector<float> rope_;
  Batch batch_;
};

}  // namespace lockstep::compute
