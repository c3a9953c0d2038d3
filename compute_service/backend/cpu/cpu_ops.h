// The CPU implementation of Ops. It splits each operation into tasks for the thread pool. Tasks
// compute different outputs and never share a sum, so the split cannot change a result.

#pragma once

#include <memory>
#include <utility>

#include "compute_service/backend/cpu/cpu_device.h"
#include "compute_service/backend/cpu/kernels.h"
#include "compute_service/backend/cpu/thread_pool.h"

namespace lockstep::compute {

class CpuOps final : public Ops {
 public:
  // `pool` must outlive this.
  CpuOps(const Kernels& kernels, ThreadPool& pool, const DeviceSpec& spec);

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
  void ForEachRow(Tensor tensor, absl::FunctionRef<void(int row)> visit);
  // Expert e takes the rows from first_rows[e] to first_rows[e + 1].
  void Multiply(Tensor input, const int* first_rows, const LinearWeights& weights, Write write,
                Tensor output);
  void MultiplyMatrix(Tensor input, const int* first_rows, const LinearWeights& weights,
                      Write write, Tensor output);
  // A copy of `input` with each row's columns in the order of its expert's weights.
  Tensor Reorder(Tensor input, const int* first_rows, const Matrix& matrix);
  void Rope(const Batch& batch, const AttentionSpec& spec, int table_offset, Tensor heads);
  void Gate(const GateSpec& spec, Tensor both);
  // Rounds results in the 16-bit modes, and does nothing in the other modes.
  void Round(Tensor results);

  const Kernels kernels_;
  ThreadPool& pool_;
  const Precision precision_;
  Rounding rounding_ = Rounding::kToPrecision;
  const AttentionKernel attention_;
  const size_t max_logit_count_;
  // These buffers are left uninitialized, so that the unused parts take no physical memory.
  const std::unique_ptr<Scratch[]> scratch_;       // [thread]
  const std::unique_ptr<Candidate[]> candidates_;  // [thread, logit]
  const std::unique_ptr<float[]> raw_logits_;      // [thread, adjustment]
  const std::unique_ptr<int[]> panels_;            // [thread, panel]
  const std::unique_ptr<float[]> reordered_input_;
  const std::unique_ptr<float[]> attention_partials_;
  const std::unique_ptr<Int8Block[]> int8_input_;
  const std::unique_ptr<GroupedInput[]> grouped_input_;
};

}  // namespace lockstep::compute
