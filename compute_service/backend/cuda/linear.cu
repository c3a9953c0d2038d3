// Linear layers in FP32 for a few rows, which are memory-bound.

#include <vector>

#include "compute_service/backend/cuda/fp32_sums.h"

namespace lockstep::compute::cuda {
namespace {

// "-twice" keeps two blocks on a multiprocessor, each with half the registers.
template <NumberType kType>
std::span<const ProductKernel> KernelsOf() {
  static const std::vector<ProductKernel> kernels = [] {
    std::vector<ProductKernel> all = {{"rows-1", MultiplyBySegments<Fp32Sums<kType, 1>>},
                                      {"rows-2", MultiplyBySegments<Fp32Sums<kType, 2>>},
                                      {"rows-4", MultiplyBySegments<Fp32Sums<kType, 4>>}};
    if constexpr (kType != NumberType::kInt8) {
      all.push_back({"rows-1-twice", MultiplyBySegments<Fp32Sums<kType, 1, 2>>});
    }
    // Eight rows of a longer piece would not fit the shared memory or the registers.
    if constexpr (PackedMatrix::ChunkSize(kType) <= 8) {
      all.push_back({"rows-8", MultiplyBySegments<Fp32Sums<kType, 8>>});
    }
    return all;
  }();
  return kernels;
}

// Only a fallback reads cuBLASLt's layout, so one kernel serves any number of rows.
template <NumberType kType>
constexpr std::array<ProductKernel, 1> kBlasLayoutKernels = {
    {{"rows-4", MultiplyBySegments<Fp32Sums<kType, 4, 1, Layout::kRows>>}}};

}  // namespace

std::span<const ProductKernel> Fp32RowKernels(const PackedMatrix& matrix) {
  using enum NumberType;
  if (matrix.is_grouped()) return GroupedRowKernels();
  if (matrix.layout == Layout::kRows) {
    return matrix.type == kBf16 ? kBlasLayoutKernels<kBf16> : kBlasLayoutKernels<kFp16>;
  }
  std::span<const ProductKernel> kernels = KernelsOf<kInt8>();
  VisitWeightType(matrix.type, [&](auto type) { kernels = KernelsOf<decltype(type)::value>(); });
  return kernels;
}

}  // namespace lockstep::compute::cuda
