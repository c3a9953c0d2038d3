// Widens weights in registers, eight at a time.
//
// A word of MXFP4 has the magnitude of code i in the low three bits of nibble i, as a checkpoint
// has, so that a byte permutation looks up four at once. The signs are moved to where those bytes
// need them: that of code i to bit 8i + 7, and that of code i + 4 to bit 8i + 3.

#pragma once

#include <bit>
#include <span>
#include <type_traits>

#include "compute_service/backend/cuda/intrinsics.h"
#include "compute_service/backend/cuda/packed.h"

namespace lockstep::compute::cuda {

// One unsigned byte of a word, less `zero`. Putting the byte under the exponent of 2^23 converts it
// to a float without the slow conversion instruction.
__device__ __forceinline__ float WidenByte(uint32_t word, int byte, float zero) {
  return std::bit_cast<float>(PermuteBytes(word, 0x4B000000, 0x7440 + byte)) - (0x1p23f + zero);
}

__device__ inline uint32_t WithSignsMoved(uint32_t stored) {
  uint32_t word = stored & 0x77777777;
  for (int i = 0; i < 8; ++i) word |= (stored >> (4 * i + 3) & 1) << (i % 4 * 8 + 7 - i / 4 * 4);
  return word;
}

// Twice the value of codes 4 * half to 4 * half + 3, in int8.
__device__ inline uint32_t DoubledCodes(uint32_t word, int half) {
  const uint32_t magnitudes = (word & 0x77777777) >> 16 * half;
  const uint32_t is_negative = PermuteBytes(word << 4 * half, 0, 0xBA98);
  return (PermuteBytes(0x03020100, 0x0C080604, magnitudes) & ~is_negative) |
         (PermuteBytes(0xFDFEFF00, 0xF4F8FAFC, magnitudes) & is_negative);
}

// Codes 4 * half to 4 * half + 3, unscaled, as two pairs of BF16.
__device__ inline uint2 Bf16Codes(uint32_t word, int half) {
  const uint32_t magnitudes = (word & 0x77777777) >> 16 * half;
  const uint32_t low = PermuteBytes(InRegister(0xC0800000), 0xC0804000, magnitudes);
  const uint32_t high = PermuteBytes(InRegister(0x3F3F3F00), 0x40404040, magnitudes) |
                        (word << 4 * half & 0x80808080);
  return {PermuteBytes(low, high, 0x5140), PermuteBytes(low, high, 0x7362)};
}

// How one word of a chunk widens.
template <NumberType kType>
struct Word {
  static constexpr int kSize = PackedMatrix::ChunkSize(kType) / 4;

  __device__ static void Widen(uint32_t word, float* values) {
    if constexpr (kType == NumberType::kFp32) {
      values[0] = std::bit_cast<float>(word);
    } else if constexpr (kType == NumberType::kBf16) {
      values[0] = std::bit_cast<float>(word << 16);
      values[1] = std::bit_cast<float>(word & 0xFFFF0000);
    } else if constexpr (kType == NumberType::kFp16) {
      WidenHalves(word, values);
    } else if constexpr (kType == NumberType::kInt8) {
#pragma unroll
      for (int i = 0; i < 4; ++i) values[i] = WidenByte(word ^ 0x80808080, i, 128);
    } else {
      static_assert(kType == NumberType::kMxfp4, "this weight format has no CUDA decoder");
      // In FP16, the low byte of every code is 0.
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint32_t bytes =
            PermuteBytes(0x3E3C3800, 0x46444240, (word & 0x77777777) >> 16 * half) |
            (word << 4 * half & 0x80808080);
        WidenHalves(PermuteBytes(bytes, 0, 0x1404), values + 4 * half);
        WidenHalves(PermuteBytes(bytes, 0, 0x3424), values + 4 * half + 2);
      }
    }
  }
};

__device__ inline uint32_t WordOf(const uint4& chunk, int index) {
  if (index < 2) return index == 0 ? chunk.x : chunk.y;
  return index == 2 ? chunk.z : chunk.w;
}

// MXFP4 comes out unscaled.
template <NumberType kType>
__device__ void WidenChunk(const uint4& chunk, float* values) {
#pragma unroll
  for (int i = 0; i < 4; ++i) Word<kType>::Widen(WordOf(chunk, i), values + i * Word<kType>::kSize);
}

// A lane's next chunks of a panel. Those past its end are zeros.
template <Layout kLayout = Layout::kLanes>
__device__ void LoadChunks(const PackedMatrix& matrix, const uint4* panel, int first, int lane,
                           std::span<uint4> chunks) {
  constexpr bool kInRows = kLayout == Layout::kRows;
  constexpr int kStride = kInRows ? 1 : kPanelWidth;
  const uint4* own = panel + first * kStride + (kInRows ? lane * matrix.chunk_count : lane);
#pragma unroll
  for (int i = 0; i < static_cast<int>(chunks.size()); ++i) {
    chunks[i] = first + i < matrix.chunk_count ? LoadOnce(own + i * kStride) : uint4{};
  }
}

// Calls visit(type), with the type as a constant, unless it is kInt8 or group-quantized.
template <typename Visit>
void VisitWeightType(NumberType type, Visit visit) {
  using enum NumberType;
  switch (type) {
    case kBf16:
      return visit(std::integral_constant<NumberType, kBf16>());
    case kFp16:
      return visit(std::integral_constant<NumberType, kFp16>());
    case kFp32:
      return visit(std::integral_constant<NumberType, kFp32>());
    case kMxfp4:
      return visit(std::integral_constant<NumberType, kMxfp4>());
    case kInt8:
    case LOCKSTEP_GROUPED_TYPES:
      return;
  }
}

}  // namespace lockstep::compute::cuda
