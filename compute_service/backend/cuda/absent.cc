// The back end's interface in a build without the CUDA toolkit.

#include <filesystem>

#include "compute_service/backend/cuda/cuda_device.h"

namespace lockstep::compute {

absl::StatusOr<GpuFacts> FindGpu() {
  std::error_code ignored;
  const bool has_driver = std::filesystem::exists("/dev/nvidiactl", ignored);
  return Error(has_driver ? absl::StatusCode::kFailedPrecondition : absl::StatusCode::kNotFound,
               "this Lockstep was built without the CUDA toolkit");
}

absl::StatusOr<int64_t> GpuUsedBytes() { return FindGpu().status(); }

absl::StatusOr<std::unique_ptr<GpuDevice>> CreateCudaDevice(const DeviceSpec& /*spec*/) {
  return FindGpu().status();
}

absl::Status CheckGpuTuning(std::string_view /*settings*/) { return absl::OkStatus(); }

std::vector<std::string> GpuKernelNames(Precision /*precision*/, NumberType /*type*/) { return {}; }

absl::StatusOr<double> MeasureGpuBandwidth(size_t /*size_bytes*/) { return FindGpu().status(); }

absl::StatusOr<std::vector<double>> MeasureCublas(int /*output_count*/, int /*input_count*/,
                                                  std::span<const int> /*row_counts*/) {
  return FindGpu().status();
}

}  // namespace lockstep::compute
