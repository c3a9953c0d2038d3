// What kernels share: sums and maxima over a warp, ranks, and which rows a block works on. Unless
// it says otherwise, a function is called by all lanes of a warp, and all get its result.

#pragma once

#include <algorithm>
#include <bit>

#include "common/base/rounding.h"
#include "compute_service/backend/cuda/intrinsics.h"
#include "compute_service/backend/cuda/kernels.h"

namespace lockstep::compute::cuda {

inline constexpr uint32_t kAllLanes = ~0U;
static_assert(kLaneCount == kRowChainCount);

__device__ inline int Thread() { return static_cast<int>(threadIdx.x); }
__device__ inline int Lane() { return Thread() % kLaneCount; }
__device__ inline int Warp() { return Thread() / kLaneCount; }
__device__ inline int WarpCount() { return static_cast<int>(blockDim.x) / kLaneCount; }

// Returns index % count, and leaves the quotient.
__device__ inline int TakeDigit(int& index, int count) {
  const int digit = index % count;
  index /= count;
  return digit;
}

// In one load, by any single thread. `from` is aligned to 16 bytes.
__device__ inline void ReadFour(const float* from, float* to) {
  const float4 four = *reinterpret_cast<const float4*>(from);
  to[0] = four.x;
  to[1] = four.y;
  to[2] = four.z;
  to[3] = four.w;
}

// A reduction over the warp, by halves. With one chain in each lane, Plus gives the same bits as
// FoldChains.
template <typename T, typename Join>
__device__ T JoinLanes(T value, Join join) {
#pragma unroll
  for (int half = kLaneCount / 2; half > 0; half /= 2) {
    value = join(value, __shfl_xor_sync(kAllLanes, value, half));
  }
  return value;
}

struct Plus {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return a + b;
  }
};

struct Greater {
  template <typename T>
  __device__ T operator()(T a, T b) const {
    return std::max(a, b);
  }
};

// Each lane gets the sum of its own value and those below it.
__device__ inline int SumUpToLane(int value) {
#pragma unroll
  for (int distance = 1; distance < kLaneCount; distance *= 2) {
    const int below = __shfl_up_sync(kAllLanes, value, distance);
    if (Lane() >= distance) value += below;
  }
  return value;
}

// Like LargestMagnitude, this compares the floats' bits as integers.
__device__ inline float LargestOfLanes(uint32_t magnitude_bits) {
  return std::bit_cast<float>(JoinLanes(magnitude_bits, Greater()));
}
__device__ inline uint32_t MagnitudeBits(float value) {
  return std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
}

// Packs a logit, which must not be NaN, and its id into one integer. Ranks compare as RanksAbove
// does, and no rank is 0. Any single thread may call it.
__device__ inline Rank RankOf(float logit, int id) {
  const auto bits = std::bit_cast<uint32_t>(logit + 0.f);  // Turns -0 into +0.
  return Rank{bits >> 31 != 0 ? ~bits : bits | 1U << 31} << 32 | ~static_cast<uint32_t>(id);
}
__device__ inline float LogitOf(Rank rank) {
  const auto bits = static_cast<uint32_t>(rank >> 32);
  return std::bit_cast<float>(bits >> 31 != 0 ? bits & ~(1U << 31) : ~bits);
}
__device__ inline int IdOf(Rank rank) { return static_cast<int>(~static_cast<uint32_t>(rank)); }

struct RowGroup {
  int owner = 0;
  int first_row = 0;
  int row_count = 0;
};

// Rows in groups of at most `size`, none of which spans two owners: experts, or runs. Only the
// device knows where an expert's rows end, so a grid has `bound` groups, and the last may be empty.
struct RowGroups {
  // `first_rows` is [owner + 1], or null if there is one owner.
  RowGroups(const int* first_rows, int owner_count, int row_count, int size)
      : first_rows(first_rows),
        owner_count(owner_count),
        row_count(row_count),
        size(size),
        bound(first_rows == nullptr
                  ? CeilDivide(row_count, size)
                  : (row_count + std::min(owner_count, row_count) * (size - 1)) / size) {}

  __device__ RowGroup Find(int index) const {
    if (first_rows == nullptr) return {0, index * size, std::min(size, row_count - index * size)};
    for (int first = 0; first < owner_count; first += kLaneCount) {
      const int begin = first_rows[std::min(first + Lane(), owner_count)];
      const int end = first_rows[std::min(first + Lane() + 1, owner_count)];
      const int own_count = CeilDivide(end - begin, size);
      const int count = SumUpToLane(own_count);
      if (const uint32_t past = __ballot_sync(kAllLanes, count > index); past != 0) {
        const int lane = __ffs(static_cast<int>(past)) - 1;
        const int row = __shfl_sync(kAllLanes, begin + (index - count + own_count) * size, lane);
        return {first + lane, row, std::min(size, __shfl_sync(kAllLanes, end, lane) - row)};
      }
      index -= __shfl_sync(kAllLanes, count, kLaneCount - 1);
    }
    return {};
  }

  const int* first_rows;
  int owner_count;
  int row_count;
  int size;
  int bound;
};

}  // namespace lockstep::compute::cuda
