// What the tensor cores multiply. The weights are the first operand of `mma`, 16 outputs at a time,
// and the inputs the second, so that a tile has only 8 rows and decoding wastes little.
//
// A format takes one panel through one block of 32 inputs. It has:
// - Narrow(value, is_padding, chunks), by which a warp turns one row's block into four chunks;
// - Decode(stored, context), which turns a lane's share of the packed weights into its Weights;
// - Extend(weights, input, sums), which takes a block of one tile into that tile's sums.
//
// grouped_fragments.h has the format of group-quantized weights, and chooses among them all.

#pragma once

#include "compute_service/backend/cuda/decode.h"
#include "compute_service/backend/cuda/outputs.h"

namespace lockstep::compute::cuda {

inline constexpr int kTileRowCount = 8;
// Narrowed inputs are [block, row, chunk]. Lane 4g + m takes chunk m of a tile's row g.
inline constexpr int kRowChunkCount = 4;

// Lane 4g + m has the sum of slot 4g + 2i + j / 2 and row 2m + j % 2 at [i][j].
struct TileSums {
  __device__ float& Of(int slot, int row) { return values[slot / 2][slot % 2 * 2 + row]; }

  float values[2][4];
};

struct TileInput {
  uint4 chunk;
  // In int8, for the lane's two rows of sums.
  float scales[2];
  float shift_factors[2][2];  // [group of the block, row]
};

template <int kChunks>
struct StoredBlock {
  uint4 chunks[kChunks];
  uint32_t scales;  // In MXFP4, a byte for each of the lane's slots.
};

// What a group-quantized block needs beside its codes.
struct BlockContext {
  const PackedMatrix& matrix;
  const float* table;  // The segment's scales: see groups.h.
  int block;           // Within the segment.
};

struct UngroupedFormat {
  static constexpr bool kIsGrouped = false;
  static constexpr int kTableCount = 0;
};

// The exact sums of one `mma` in int8, as floats.
__device__ __forceinline__ void SumProducts(const uint32_t (&weights)[4], uint2 inputs,
                                            float (&sums)[4]) {
  // Starting at the rounder's bits saves a conversion, which is slow before sm_86.
  constexpr int kStart = 0x4B400000;
  int products[] = {kStart, kStart, kStart, kStart};
  MultiplyInt8(weights, inputs, products);
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] = std::bit_cast<float>(products[i]) - kIntegerRounder;
}

struct Bf16Inputs : UngroupedFormat {
  static constexpr bool kHasInputScales = false;

  struct Weights {
    uint4 steps[2][2];  // [half of the block, pair of the slots]
  };

  __device__ static void Narrow(float value, bool /*is_padding*/, uint4* chunks) {
    reinterpret_cast<uint16_t*>(chunks)[FragmentIndex(Lane())] =
        static_cast<uint16_t>(PackBf16(WithinOperandRange(value), 0));
  }

  __device__ __forceinline__ static void Extend(const Weights& weights, const TileInput& input,
                                                TileSums& sums) {
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint4& chunk = input.chunk;
      MultiplyBf16(weights.steps[i / 2][i % 2],
                   i < 2 ? uint2{chunk.x, chunk.y} : uint2{chunk.z, chunk.w}, sums.values[i % 2]);
    }
  }
};

struct Bf16Format : Bf16Inputs {
  static constexpr bool kHasScales = false;
  static constexpr int kChunkCount = 4;  // Of a lane, for one block.

  __device__ __forceinline__ static Weights Decode(const StoredBlock<kChunkCount>& stored,
                                                   const BlockContext& /*context*/) {
    return {{{stored.chunks[0], stored.chunks[1]}, {stored.chunks[2], stored.chunks[3]}}};
  }
};

// MXFP4, widened with its scale. As operands (MakeMxfp4Operands), the codes under the scale 0 are
// zeros, and so are those under the scale NaN, which becomes an infinite factor here.
struct WidenedMxfp4Format : Bf16Inputs {
  static constexpr bool kHasScales = true;
  static constexpr int kChunkCount = 1;

  __device__ __forceinline__ static Weights Decode(const StoredBlock<kChunkCount>& stored,
                                                   const BlockContext& /*context*/) {
    uint2 pairs[2][4];  // [half of the block, slot]
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
      const uint32_t factors = PermuteBytes(stored.scales, 0, 0x4040 + 0x101 * slot) << 7;
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        const uint2 codes = Bf16Codes(WordOf(stored.chunks[0], slot), half);
        pairs[half][slot] = {MultiplyBf16Pairs(codes.x, factors),
                             MultiplyBf16Pairs(codes.y, factors)};
      }
    }
    Weights weights;
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const uint2* own = pairs[i / 2] + i % 2 * 2;
      weights.steps[i / 2][i % 2] = {own[0].x, own[1].x, own[0].y, own[1].y};
    }
    return weights;
  }
};

// MXFP4 times int8. One `mma` is one block, and its integer sums are exact in any order. A chunk of
// the input has eight codes, and then half the block's scale.
struct Int8Format : UngroupedFormat {
  static constexpr bool kHasInputScales = true;
  static constexpr bool kHasScales = true;
  static constexpr int kChunkCount = 1;

  struct Weights {
    uint32_t codes[2][4];
    float scales[4];
  };

  __device__ static void Narrow(float value, bool is_padding, uint4* chunks) {
    const float scale = Int8Scale(LargestOfLanes(MagnitudeBits(value)));
    const int index = FragmentIndex(Lane());
    uint4& chunk = chunks[index / 8];
    reinterpret_cast<int8_t*>(&chunk)[index % 8] = RoundToInt8(value, scale);
    if (index % 8 == 0) chunk.z = std::bit_cast<uint32_t>(is_padding ? kNothing : scale * 0.5f);
  }

  __device__ __forceinline__ static Weights Decode(const StoredBlock<kChunkCount>& stored,
                                                   const BlockContext& /*context*/) {
    Weights weights;
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
      weights.codes[slot / 2][slot % 2] = DoubledCodes(WordOf(stored.chunks[0], slot), 0);
      weights.codes[slot / 2][slot % 2 + 2] = DoubledCodes(WordOf(stored.chunks[0], slot), 1);
      weights.scales[slot] = WidenScale(stored.scales >> 8 * slot);
    }
    return weights;
  }

  __device__ __forceinline__ static void Extend(const Weights& weights, const TileInput& input,
                                                TileSums& sums) {
#pragma unroll
    for (int pair = 0; pair < 2; ++pair) {
      float products[4];
      SumProducts(weights.codes[pair], {input.chunk.x, input.chunk.y}, products);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& sum = sums.values[pair][i];
        sum = std::fma(products[i], weights.scales[pair * 2 + i / 2] * input.scales[i % 2], sum);
      }
    }
  }

  // See LoadTile.
  template <typename Load>
  __device__ __forceinline__ static void LoadInputScales(const uint4* row, int own, int index,
                                                         Load load, TileInput& input) {
    input.scales[index] = std::bit_cast<float>(load(&row[own].z));
  }
};

// A lane's share of the tile whose narrowed rows start at `tile`. Rows past the last that exists
// may hold anything, since they meet only their own sums.
template <typename Format, typename Load>
__device__ __forceinline__ TileInput LoadTile(const uint4* tile, int lane, Load load) {
  TileInput input = {load(tile + lane)};
  if constexpr (Format::kHasInputScales) {
    const int own = lane % 4;  // Each lane's own copy of the scale lies in a bank of its own.
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      Format::LoadInputScales(tile + (2 * own + i) * kRowChunkCount, own, i, load, input);
    }
  }
  return input;
}

// Narrows one segment of one row. Called by a whole warp. `block_stride` is in chunks.
template <typename Format>
__device__ __forceinline__ void NarrowSegment(const Product& product, int row, int segment,
                                              uint4* first_block, size_t block_stride) {
  const float* input = product.InputOf(row) + segment * kSegmentSize + Lane();
  const int count = product.matrix.input_count - segment * kSegmentSize;
  float values[kSegmentBlockCount];
#pragma unroll
  for (int i = 0; i < kSegmentBlockCount; ++i) {
    values[i] = i * kBlockSize + Lane() < count ? input[i * kBlockSize] : 0;
  }
#pragma unroll
  for (int i = 0; i < kSegmentBlockCount; ++i) {
    Format::Narrow(values[i], i * kBlockSize >= count, first_block + i * block_stride);
  }
}

}  // namespace lockstep::compute::cuda
