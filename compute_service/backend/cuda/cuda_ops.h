// Hands each operation to its kernels, and sends them what the host holds.

#pragma once

#include "compute_service/backend/cuda/blas.h"
#include "compute_service/backend/cuda/kernels.h"
#include "compute_service/backend/cuda/staging.h"
#include "compute_service/backend/device.h"

namespace lockstep::compute::cuda {

class CudaOps final : public Ops {
 public:
  // `gpu` must outlive the result.
  static absl::StatusOr<std::unique_ptr<CudaOps>> Create(Gpu& gpu, const DeviceSpec& spec);

  // Once for each matrix, before any pass.
  absl::Status Prepare(const PackedMatrix& matrix);
  // For the operations that follow. Batches that agree in the view's counts get equal views.
  const BatchView& SendBatch(const Batch& batch);
  // Waits for the GPU, and delivers the last Sample's choices.
  absl::Status Finish();

  Rounding SetRounding(Rounding rounding) override { return std::exchange(rounding_, rounding); }
  void Embed(const Batch& batch, const Matrix& table, Tensor output) override;
  void RmsNorm(Tensor input, const NormWeights& norm, Tensor output) override;
  void Linear(Tensor input, const LinearWeights& weights, Write write, Tensor output) override;
  void Rope(const Batch& batch, const AttentionSpec& spec, Tensor heads) override;
  void StoreKv(const Batch& batch, const AttentionSpec& spec, Tensor keys, Tensor values,
               KvPages pages) override;
  void Attend(const Batch& batch, const AttentionSpec& spec, const float* sinks, Tensor queries,
              KvPages pages, Tensor output) override;
  void Gate(const GateSpec& spec, Tensor gate, Tensor up) override;
  void Route(Tensor logits, const Routes& routes) override;
  void Dispatch(Tensor input, const Routes& routes, Tensor output) override;
  void ExpertLinear(Tensor input, const Routes& routes, const LinearWeights& weights,
                    Tensor output) override;
  void Mix(Tensor outputs, const Routes& routes, Tensor residual) override;
  void SelectRows(Tensor input, std::span<const int> rows, Tensor output) override;
  void Refine(Tensor input, const Refinement& refinement, std::span<const SamplingQuery> queries,
              Tensor logits) override;
  void Sample(Tensor logits, std::span<const SamplingQuery> queries,
              std::span<Choice> choices) override;

 private:
  CudaOps(Gpu& gpu, const DeviceSpec& spec, Staging batch, Staging rows, Staging refined,
          Staging queries)
      : gpu_(gpu),
        spec_(spec),
        batch_staging_(batch),
        row_staging_(rows),
        refine_staging_(refined),
        query_staging_(queries) {}

  // What results are rounded to.
  Precision rounded() const {
    return rounding_ == Rounding::kNone ? Precision::kFp32 : spec_.precision;
  }
  Context context() { return {gpu_.queue(), rounded()}; }
  void Multiply(Tensor input, const int* first_rows, const LinearWeights& weights, Write write,
                Tensor output);
  void MultiplyByBlas(const Product& product);

  Gpu& gpu_;
  const DeviceSpec spec_;
  Rounding rounding_ = Rounding::kToPrecision;
  Staging batch_staging_;
  Staging row_staging_;
  Staging refine_staging_;
  Staging query_staging_;
  BatchView batch_;
  std::unique_ptr<Blas> blas_;  // In the 16-bit modes.
  // On the device.
  void* narrow_input_ = nullptr;
  std::span<float> blas_sums_;
  std::span<float> attention_scratch_;
  RowFloors* floors_ = nullptr;
  Choice* choices_ = nullptr;
  // On the host.
  Choice* pinned_choices_ = nullptr;
  std::span<Choice> awaited_choices_;
};

}  // namespace lockstep::compute::cuda
