// The CUDA implementation of Ops. It launches each operation's kernels, and uploads the inputs that
// are in host memory.

#pragma once

#include "compute_service/backend/cuda/batch_sender.h"
#include "compute_service/backend/cuda/blas.h"
#include "compute_service/backend/cuda/kernels.h"
#include "compute_service/backend/cuda/staging.h"
#include "compute_service/backend/cuda/tuning.h"
#include "compute_service/backend/device.h"

namespace lockstep::compute::cuda {

class CudaOps final : public Ops {
 public:
  // `gpu` must outlive the result.
  static absl::StatusOr<std::unique_ptr<CudaOps>> Create(Gpu& gpu, const DeviceSpec& spec);

  // Once for each matrix, before any pass.
  absl::Status Prepare(const PackedMatrix& matrix);
  void Tune(Tuning tuning);
  const Tuning& tuning() const { return tuning_; }
  // For the operations that follow.
  const BatchView& SendBatch(const Batch& batch);
  // Waits for the GPU, and delivers the last Sample's choices.
  absl::Status Finish();

  Rounding SetRounding(Rounding rounding) override { return std::exchange(rounding_, rounding); }
  void Embed(const Batch& batch, const Matrix& table, Tensor output) override;
  void RmsNorm(Tensor input, const NormWeights& norm, Tensor output) override;
  void Apply(const Elementwise& function, Tensor x, Tensor y, Tensor output) override;
  void Linear(Tensor input, const LinearWeights& weights, Write write, Tensor output) override;
  void GatedLinear(Tensor input, const LinearWeights& weights, const GateSpec& gate,
                   Tensor output) override;
  void RopeAndStoreKv(const Batch& batch, const AttentionSpec& spec, Tensor queries, Tensor keys,
                      Tensor values, KvPages pages) override;
  void Attend(const Batch& batch, const AttentionSpec& spec, const float* sinks, Tensor queries,
              KvPages pages, Tensor output) override;
  void Recur(const Batch& batch, const RecurrentWeights& weights, Tensor inputs, StateSlots slots,
             Tensor output) override;
  void NormAndRoute(Tensor input, const Router& router, const Routes& routes) override;
  void GatedExpertLinear(Tensor input, const Routes& routes, const LinearWeights& weights,
                         const GateSpec& gate, Tensor scratch, Tensor output) override;
  void ExpertLinear(Tensor input, const Routes& routes, const LinearWeights& weights,
                    Tensor output) override;
  void Mix(Tensor outputs, const Routes& routes, Write write, Tensor sums) override;
  void SelectRows(Tensor input, std::span<const int> rows, Tensor output) override;
  void Refine(Tensor input, const Refinement& refinement, std::span<const SamplingQuery> queries,
              Tensor logits) override;
  void Sample(Tensor logits, std::span<const SamplingQuery> queries,
              std::span<Choice> choices) override;

 private:
  CudaOps(Gpu& gpu, DeviceSpec spec, BatchSender sender, Staging rows, Staging refined,
          Staging queries)
      : gpu_(gpu),
        spec_(std::move(spec)),
        sender_(sender),
        row_staging_(rows),
        refine_staging_(refined),
        query_staging_(queries) {}

  // Without its rounding, a 16-bit mode is FP32.
  Precision precision() const {
    const bool is_unrounded = Has16Bits(spec_.precision) && rounding_ == Rounding::kNone;
    return is_unrounded ? Precision::kFp32 : spec_.precision;
  }
  Context context() { return {gpu_.queue(), precision()}; }
  // What distinguishes the four linear operations.
  struct LinearCall {
    const LinearWeights& weights;
    Write write = Write::kReplace;
    const GateSpec* gate = nullptr;
    const Routes* routes = nullptr;
    const int* input_rows = nullptr;
  };

  // The product of the layer's first matrix. A gated matrix gets the first half of `output`.
  Product ProductOf(Tensor input, const LinearCall& call, Tensor output) const;
  void RunLinear(Tensor input, const LinearCall& call, Tensor output);
  void Multiply(Product product);
  void MultiplyByBlas(const Product& product);

  Gpu& gpu_;
  const DeviceSpec spec_;
  Tuning tuning_;
  Rounding rounding_ = Rounding::kToPrecision;
  BatchSender sender_;
  Staging row_staging_;
  Staging refine_staging_;
  Staging query_staging_;
  BatchView batch_;
  std::unique_ptr<Blas> blas_;  // In the 16-bit modes.
  // On the device.
  uint4* narrow_input_ = nullptr;
  float* reordered_input_ = nullptr;
  std::span<float> blas_sums_;
  int* ticket_ = nullptr;
  ChunkSummary* chunk_summaries_ = nullptr;
  ChunkBounds* chunk_bounds_ = nullptr;
  Floors* floors_ = nullptr;
  Choice* choices_ = nullptr;
  // On the host.
  Choice* pinned_choices_ = nullptr;
  std::span<Choice> awaited_choices_;
};

}  // namespace lockstep::compute::cuda
