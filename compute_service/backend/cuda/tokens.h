// Passes over a row of logits by a whole block, for the kernels that take a block for each row.
// All threads of the block call each function, and all get its result.

#pragma once

#include "compute_service/backend/cuda/warp.h"
#include "compute_service/backend/tensor.h"

namespace lockstep::compute::cuda {

// A kernel's shared memory starts with this.
struct Joining {
  Rank joined[kLaneCount];
};

inline Grid GridOfRows(Tensor logits, size_t shared_bytes = sizeof(Joining)) {
  return {logits.row_count, std::min(1024, RoundUp(CeilDivide(logits.column_count, 8), kLaneCount)),
          shared_bytes};
}

template <typename Join>
__device__ Rank JoinThreads(Rank value, Join join) {
  Joining& shared = *SharedMemory<Joining>();
  value = JoinLanes(value, join);
  if (Lane() == 0) shared.joined[Warp()] = value;
  __syncthreads();
  value = JoinLanes(Lane() < WarpCount() ? shared.joined[Lane()] : 0, join);
  __syncthreads();
  return value;
}

// The allowed tokens of a row or, without a mask, all those with a finite logit.
struct Tokens {
  template <typename Visit>
  __device__ __forceinline__ void ForEach(Visit visit) const {
    constexpr int kBatchSize = 8;
    const int stride = static_cast<int>(blockDim.x);
    for (int first = Thread(); first < count; first += kBatchSize * stride) {
      float values[kBatchSize];
      uint32_t words[kBatchSize];
#pragma unroll
      for (int i = 0; i < kBatchSize; ++i) {
        const int token = std::min(first + i * stride, count - 1);
        values[i] = logits[token];
        words[i] = mask_words == nullptr ? 0 : mask_words[token / 32];
      }
#pragma unroll
      for (int i = 0; i < kBatchSize; ++i) {
        const bool counts =
            mask_words == nullptr ? std::isfinite(values[i]) : (words[i] >> Lane() & 1) != 0;
        if (counts && first + i * stride < count) visit(first + i * stride, values[i]);
      }
    }
  }

  const float* logits;
  const uint32_t* mask_words;
  int count;
};

}  // namespace lockstep::compute::cuda
