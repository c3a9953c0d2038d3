// The CUDA back end, on the first GPU that the process can see. This header needs no toolkit.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compute_service/backend/device.h"
#include "compute_service/numerics/tensor_cores.h"

namespace lockstep::compute {

// What the back end takes of a GPU's memory beyond the tensors: scratch, graphs and cuBLASLt; the
// padding of the weights; and each sequence's page tables and mask.
constexpr int64_t GpuReservedBytes(int64_t weight_size_bytes, int64_t run_count, int position_count,
                                   int logit_count) {
  return (int64_t{1} << 30) + weight_size_bytes / 100 +
         run_count * (position_count / 4 + logit_count / 2);
}

struct GpuFacts {
  // The one tensor-core mode that this GPU can run. Ada, which is 8.9, sums as Ampere does.
  Precision tensor_core_mode() const {
    return compute_capability >= 90 ? Precision::kBf16Hopper : Precision::kBf16Ampere;
  }

  std::string name;
  int compute_capability = 0;  // Times ten: 90 means 9.0.
  int multiprocessor_count = 0;
  int64_t free_bytes = 0;
  int64_t total_bytes = 0;
  int driver_version = 0;       // The newest CUDA that the driver supports: 13010 means 13.1.
  int toolkit_version = 0;      // The CUDA that this program was built with.
  int kernel_architecture = 0;  // The compute capability that the loaded kernels were compiled for.
};

// NOT_FOUND if the machine has no GPU. Any other error means that there is a GPU, but it cannot be
// used.
absl::StatusOr<GpuFacts> FindGpu();

// What all processes hold of the GPU's memory now. Thread-safe.
absl::StatusOr<int64_t> GpuUsedBytes();

class GpuDevice : public Device {
 public:
  // Replaces DeviceSpec::tuning for the operations that follow. See tuning.h.
  virtual absl::Status Tune(std::string_view settings) = 0;

  // The setting that chooses the kernel for such a product.
  virtual std::string ProductClass(const Matrix& matrix, int row_count) const = 0;
  // Whether this GPU has the shared memory and the instructions for one of GpuKernelNames.
  virtual bool CanRun(const Matrix& matrix, std::string_view kernel) const = 0;

  // See BestSecondsOf in graphs.h.
  virtual absl::StatusOr<double> TimeAsGraph(absl::FunctionRef<void()> operations) = 0;

  // Runs one `mma` instruction for each tile, whatever the precision, and waits for the results.
  virtual absl::Status MultiplyTiles(std::span<TensorCoreTile> tiles) = 0;
};

absl::StatusOr<std::unique_ptr<GpuDevice>> CreateCudaDevice(const DeviceSpec& spec);

// Checks settings for DeviceSpec::tuning without using a GPU.
absl::Status CheckGpuTuning(std::string_view settings);

// The kernels that can multiply by weights of this type.
std::vector<std::string> GpuKernelNames(Precision precision, NumberType type);

// Measures the memory bandwidth in bytes a second, by plain reads of `size_bytes`. It is the
// ceiling for decoding.
absl::StatusOr<double> MeasureGpuBandwidth(size_t size_bytes);

// The seconds that the best of cuBLASLt's suggested algorithms takes for a BF16 product with FP32
// results, for each number of rows. The weights are not in the GPU's cache.
absl::StatusOr<std::vector<double>> MeasureCublas(int output_count, int input_count,
                                                  std::span<const int> row_counts);

}  // namespace lockstep::compute
