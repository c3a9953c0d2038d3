// The CUDA back end, on the first GPU that the process can see. This header needs no toolkit.

#pragma once

#include <memory>
#include <string>

#include "compute_service/backend/device.h"

namespace lockstep::compute {

// What the back end takes of a GPU's memory beyond the tensors: scratch, graphs and cuBLASLt; the
// padding of the weights; and each sequence's page tables and mask.
constexpr int64_t GpuReservedBytes(int64_t weight_size_bytes, int64_t run_count, int position_count,
                                   int logit_count) {
  return (int64_t{768} << 20) + weight_size_bytes / 100 +
         run_count * (position_count / 4 + logit_count / 4);
}

struct GpuFacts {
  std::string name;
  int multiprocessor_count = 0;
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
};

// NOT_FOUND if the machine has none. Any other error is about one that is there and cannot be used.
absl::StatusOr<GpuFacts> FindGpu();

absl::StatusOr<std::unique_ptr<Device>> CreateCudaDevice(const DeviceSpec& spec);

// By plain reads of `size_bytes`, in bytes a second: the ceiling for decoding.
absl::StatusOr<double> MeasureGpuBandwidth(size_t size_bytes);

}  // namespace lockstep::compute
