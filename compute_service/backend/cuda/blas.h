// Products of 16-bit matrices by cuBLASLt, summed in FP32. Not thread-safe.
//
// The library is loaded at run time. Linked in, it would be needed where there is no GPU, and its
// thread-local storage would keep the metrics server's threads from starting.

#pragma once

#include <memory>

#include "compute_service/backend/cuda/gpu.h"
#include "compute_service/backend/cuda/packed.h"

namespace lockstep::compute::cuda {

class Blas {
 public:
  static constexpr int kMaxAlgorithmCount = 4;

  // `gpu` must outlive the result.
  static absl::StatusOr<std::unique_ptr<Blas>> Load(Gpu& gpu);

  virtual ~Blas() = default;

  // Launches sums[row, output] = input[row, input] times the matrix, whose layout is kRows. `input`
  // and `sums` are padded as the matrix is. `rank` selects among the algorithms that the library
  // suggests for this size, the best first. A rank past the end selects the last algorithm.
  virtual absl::Status Multiply(const PackedMatrix& matrix, const void* input, int row_count,
                                float* sums, int rank) = 0;
};

}  // namespace lockstep::compute::cuda
