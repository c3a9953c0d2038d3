// What a GPU can do at best, for the benchmarks to measure the kernels against.

#include <random>

#include "compute_service/backend/cuda/blas.h"
#include "compute_service/backend/cuda/cuda_device.h"
#include "compute_service/backend/cuda/graphs.h"
#include "compute_service/backend/cuda/kernels.h"

namespace lockstep::compute {
namespace cuda {
namespace {

// BF16 numbers of magnitudes near 1. Zeros would draw less power, and run faster than real weights.
absl::StatusOr<char*> RandomBf16(Gpu& gpu, size_t size_bytes) {
  ASSIGN_OR_RETURN(char* data, gpu.AllocateArray<char>(size_bytes));
  std::vector<uint16_t> values(1 << 16);
  std::mt19937 random(size_bytes);
  for (uint16_t& value : values) value = (random() & 0x81FF) | 0x3E00;
  size_t done = std::min(size_bytes, sizeof(uint16_t) * values.size());
  gpu.Copy(data, values.data(), done);
  for (; done < size_bytes; done *= 2)
    gpu.Copy(data + done, data, std::min(done, size_bytes - done));
  RETURN_IF_ERROR(gpu.Synchronize());
  return data;
}

}  // namespace
}  // namespace cuda

absl::StatusOr<double> MeasureGpuBandwidth(size_t size_bytes) {
  constexpr int kPassCount = 8;
  ASSIGN_OR_RETURN(const std::unique_ptr<cuda::Gpu> gpu, cuda::Gpu::Open());
  const size_t count = size_bytes / sizeof(uint4);
  ASSIGN_OR_RETURN(uint4 * memory, gpu->AllocateArray<uint4>(count));
  const auto read = [&] {
    for (int pass = 0; pass < kPassCount; ++pass) cuda::ReadAll(gpu->queue(), memory, count);
  };
  ASSIGN_OR_RETURN(const double seconds, cuda::BestSecondsOf(*gpu, read));
  return static_cast<double>(size_bytes) * kPassCount / seconds;
}

absl::StatusOr<std::vector<double>> MeasureCublas(int output_count, int input_count,
                                                  std::span<const int> row_counts) {
  constexpr size_t kCallCount = 16;
  ASSIGN_OR_RETURN(const std::unique_ptr<cuda::Gpu> gpu, cuda::Gpu::Open());
  ASSIGN_OR_RETURN(const std::unique_ptr<cuda::Blas> blas, cuda::Blas::Load(*gpu));
  cuda::PackedMatrix matrix({nullptr, NumberType::kBf16, output_count, input_count},
                            Precision::kBf16);
  const size_t copy_count =
      std::min(kCallCount, 1 + 4 * gpu->cache_size_bytes() / matrix.size_bytes());
  const size_t max_row_count = std::ranges::max(row_counts);
  ASSIGN_OR_RETURN(char* weights, cuda::RandomBf16(*gpu, copy_count * matrix.size_bytes()));
  ASSIGN_OR_RETURN(char* input,
                   cuda::RandomBf16(*gpu, max_row_count * matrix.chunk_count * sizeof(uint4)));
  ASSIGN_OR_RETURN(float* sums, gpu->AllocateArray<float>(max_row_count * matrix.panel_count *
                                                          cuda::kPanelWidth));
  std::vector<double> times;
  for (const int row_count : row_counts) {
    double& best = times.emplace_back(kInfinity);
    for (int rank = 0; rank < cuda::Blas::kMaxAlgorithmCount; ++rank) {
      const auto multiply = [&] {
        for (size_t call = 0; call < kCallCount; ++call) {
          matrix.data = weights + call % copy_count * matrix.size_bytes();
          gpu->Fail(blas->Multiply(matrix, input, row_count, sums, rank));
        }
      };
      ASSIGN_OR_RETURN(const double seconds, cuda::BestSecondsOf(*gpu, multiply));
      best = std::min(best, seconds / kCallCount);
    }
  }
  return times;
}

}  // namespace lockstep::compute
