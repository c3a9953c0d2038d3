// RmsNorm of one group of columns, by a whole thread block. Only one warp can sum, since the
// definition has 32 chains. The other warps only load.

#pragma once

#include "compute_service/backend/cuda/warp.h"

namespace lockstep::compute::cuda {

inline constexpr int kNormPieceSize = 4096;

inline size_t NormSharedBytes(int size) {
  return sizeof(float) * (1 + std::min(kNormPieceSize, size));
}

// Weights never change, so this may come before AwaitEarlierKernels.
__device__ inline void PrefetchNorm(const NormWeights& norm) {
  constexpr int kLineSize = 128 / sizeof(float);
  for (int i = Thread() * kLineSize; i < norm.size; i += static_cast<int>(blockDim.x) * kLineSize) {
    Prefetch(norm.scales + i);
  }
}

__device__ __forceinline__ void Normalize(const float* input, const NormWeights& norm,
                                          Precision precision, float* output) {
  constexpr int kLoadCount = 8;  // How many values a thread loads before it uses the first.
  const int stride = static_cast<int>(blockDim.x);
  float* factor = SharedMemory<float>();
  float* piece = factor + 1;
  float chain = 0;
  for (int begin = 0; begin < norm.size; begin += kNormPieceSize) {
    const int count = std::min(+kNormPieceSize, norm.size - begin);
    for (int first = Thread(); first < count; first += kLoadCount * stride) {
      float values[kLoadCount];
#pragma unroll
      for (int i = 0; i < kLoadCount; ++i) {
        values[i] = input[begin + std::min(first + i * stride, count - 1)];
      }
#pragma unroll
      for (int i = 0; i < kLoadCount; ++i) {
        if (first + i * stride < count) piece[first + i * stride] = values[i];
      }
    }
    __syncthreads();
    if (Warp() == 0) {
#pragma unroll 16
      for (int i = Lane(); i < count; i += kLaneCount) chain = std::fma(piece[i], piece[i], chain);
      const float sum = JoinLanes(chain, Plus());
      if (Lane() == 0) *factor = InverseRootMeanSquare(sum, norm.size, norm.epsilon);
    }
    __syncthreads();
  }
  for (int first = Thread(); first < norm.size; first += kLoadCount * stride) {
    float values[kLoadCount];
#pragma unroll
    for (int i = 0; i < kLoadCount; ++i) {
      const int at = first + i * stride;
      values[i] = at < norm.size ? input[at] * *factor * norm.scales[at] : 0;
    }
#pragma unroll
    for (int i = 0; i < kLoadCount; ++i) {
      if (first + i * stride < norm.size)
        output[first + i * stride] = RoundTo(precision, values[i]);
    }
  }
}

}  // namespace lockstep::compute::cuda
