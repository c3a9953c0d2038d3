// Sends each pass's Batch to the GPU in one copy, and decides which runs are split (batch_view.h).

#pragma once

#include "compute_service/backend/cuda/batch_view.h"
#include "compute_service/backend/cuda/staging.h"
#include "compute_service/backend/device.h"

namespace lockstep::compute::cuda {

inline constexpr int kMaxSplitRowCount = 64;

class BatchSender {
 public:
  // `gpu` must outlive the result.
  static absl::StatusOr<BatchSender> Create(Gpu& gpu, const DeviceSpec& spec);

  // Runs of up to `split_row_count` rows are split, as long as there is room for their partials.
  BatchView Send(const Batch& batch, int split_row_count);

  float* partials() const { return partials_; }

 private:
  BatchSender(Staging staging, int max_partial_count, float* partials)
      : staging_(staging), max_partial_count_(max_partial_count), partials_(partials) {}

  Staging staging_;
  int max_partial_count_;
  float* partials_;  // On the device.
};

}  // namespace lockstep::compute::cuda
