// The format (fragments.h) that multiplies group-quantized weights by int8 inputs on the tensor
// cores. One `mma` is one group, and its integer sums are exact in any order.
//
// A lane has unit m of a block for each of its four slots. So chunk m of a narrowed row holds
// inputs 8m to 8m + 7, then the block's scale, and then the factor by which the shift of those
// inputs' group is multiplied.

#pragma once

#include "compute_service/backend/cuda/fragments.h"
#include "compute_service/backend/cuda/groups.h"

namespace lockstep::compute::cuda {

template <int kGroupSize, Shift kShift>
struct GroupedInt8Format {
  static constexpr bool kIsGrouped = true;
  static constexpr bool kHasInputScales = true;
  static constexpr bool kHasScales = false;  // None lie beside the codes.
  static constexpr int kChunkCount = 2;      // The most that any format needs.
  static constexpr int kBlockGroupCount = kBlockSize / kGroupSize;
  static constexpr int kGroupCount = kSegmentSize / kGroupSize;
  static constexpr int kKindCount = kShift == Shift::kNone ? 1 : 2;
  static constexpr int kTableCount = kKindCount * kGroupCount * kPanelWidth;

  using Stored = StoredBlock<kChunkCount>;

  struct Weights {
    uint32_t codes[2][4];
    uint4 numbers[kKindCount][kBlockGroupCount];  // The bits of the four slots' scales and shifts.
  };

  __device__ static void Narrow(float value, bool is_padding, uint4* chunks) {
    const float scale = Int8Scale(LargestOfLanes(MagnitudeBits(value)));
    const int8_t code = RoundToInt8(value, scale);
    uint4& chunk = chunks[Lane() / kUnitSize];
    reinterpret_cast<int8_t*>(&chunk)[Lane() % kUnitSize] = code;
    int sum = int{code};
#pragma unroll
    for (int half = kGroupSize / 2; kShift != Shift::kNone && half > 0; half /= 2) {
      sum += __shfl_xor_sync(kAllLanes, sum, half);
    }
    if (Lane() % kUnitSize != 0) return;
    const float factor = (kShift == Shift::kZeroPoint ? -1 : scale) * static_cast<float>(sum);
    chunk.z = std::bit_cast<uint32_t>(is_padding ? +kNothing : scale);
    chunk.w = std::bit_cast<uint32_t>(is_padding ? +kNothing : factor);
  }

  // Called by a whole warp, whose lanes must then wait for each other.
  __device__ __forceinline__ static void FillTable(const PackedMatrix& matrix, const uint4* panel,
                                                   int segment, int lane, float* table) {
    SlotScales(matrix, matrix.SegmentIn(panel, segment), lane)
        .template ForEach<kGroupCount, kKindCount>(
            [&](int index, float value) { table[index * kPanelWidth + lane] = value; });
  }

  // `load(chunk)` reads one of the block's chunks, which are [word, four slots].
  template <typename Load>
  __device__ __forceinline__ static Stored LoadBlock(const PackedMatrix& matrix, int lane,
                                                     Load load) {
    const UnitReader reader(matrix, lane % 4);
    Stored stored = {{load(reader.first_word() * kWordChunkCount + lane / 4)}};
    if (reader.has_second_word())
      stored.chunks[1] = load(reader.second_word() * kWordChunkCount + lane / 4);
    return stored;
  }

  // Where a block's chunk lies in shared memory, so that the lanes of four units meet different
  // banks.
  __device__ static int Swizzled(int chunk) {
    const int word = chunk / kWordChunkCount;
    return chunk ^ (word + word / 4) % 4 * 2;
  }

  __device__ __forceinline__ static Weights Decode(const Stored& stored,
                                                   const BlockContext& context) {
    uint2 units[4];
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
      units[slot] = {WordOf(stored.chunks[0], slot), WordOf(stored.chunks[1], slot)};
    }
    UnitReader(context.matrix, Lane() % 4).Decode(units);
    Weights weights;
#pragma unroll
    for (int slot = 0; slot < 4; ++slot) {
      weights.codes[slot / 2][slot % 2] = units[slot].x;
      weights.codes[slot / 2][slot % 2 + 2] = units[slot].y;
    }
    const uint4* own = reinterpret_cast<const uint4*>(context.table) +
                       context.block * kBlockGroupCount * kWordChunkCount + Lane() / 4;
#pragma unroll
    for (int i = 0; i < kKindCount * kBlockGroupCount; ++i) {
      const int kind = i / kBlockGroupCount;
      const int group = i % kBlockGroupCount;
      weights.numbers[kind][group] =
          LoadShared(own + (kind * kGroupCount + group) * kWordChunkCount);
    }
    return weights;
  }

  // See LoadTile.
  template <typename Load>
  __device__ __forceinline__ static void LoadInputScales(const uint4* row, int own, int index,
                                                         Load load, TileInput& input) {
    const uint2 numbers = load(reinterpret_cast<const uint2*>(&row[own].z));
    input.scales[index] = std::bit_cast<float>(numbers.x);
    const bool has_two = kBlockGroupCount == 2 && kShift != Shift::kNone;
    const uint32_t other = has_two ? load(&row[own ^ 2].w) : numbers.y;
    input.shift_factors[0][index] = std::bit_cast<float>(own < 2 ? numbers.y : other);
    input.shift_factors[1][index] = std::bit_cast<float>(own < 2 ? other : numbers.y);
  }

  __device__ __forceinline__ static void Extend(const Weights& weights, const TileInput& input,
                                                TileSums& sums) {
#pragma unroll
    for (int step = 0; step < 2 * kBlockGroupCount; ++step) {
      const int group = step / 2;
      const int pair = step % 2;
      // With groups of 16, the lanes that hold the other group give zeros.
      const bool takes_part = Lane() % 4 * kUnitSize / kGroupSize == group;
      float products[4];
      SumProducts(weights.codes[pair], takes_part ? uint2{input.chunk.x, input.chunk.y} : uint2{},
                  products);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int slot = pair * 2 + i / 2;
        const auto scale = std::bit_cast<float>(WordOf(weights.numbers[0][group], slot));
        const auto shift =
            std::bit_cast<float>(WordOf(weights.numbers[kKindCount - 1][group], slot));
        const float factor = input.shift_factors[group][i % 2];
        float& sum = sums.values[pair][i];
        // These are whole numbers below 2^24, so the zero point comes off exactly.
        if (kShift == Shift::kZeroPoint) products[i] = std::fma(shift, factor, products[i]);
        sum = std::fma(products[i], scale * input.scales[i % 2], sum);
        if (kShift == Shift::kOffset) sum = std::fma(shift, factor, sum);
      }
    }
  }
};

// Returns visit(Format()), for the format of any matrix in Layout::kFragments.
template <typename Visit>
auto VisitFormat(Precision precision, const PackedMatrix& matrix, Visit visit) {
  if (matrix.is_grouped()) {
    const bool has_halves = matrix.coding.group_size == 16;
    switch (matrix.coding.shift) {
      case Shift::kNone:
        return has_halves ? visit(GroupedInt8Format<16, Shift::kNone>())
                          : visit(GroupedInt8Format<32, Shift::kNone>());
      case Shift::kOffset:
        return has_halves ? visit(GroupedInt8Format<16, Shift::kOffset>())
                          : visit(GroupedInt8Format<32, Shift::kOffset>());
      case Shift::kZeroPoint:
        return visit(GroupedInt8Format<32, Shift::kZeroPoint>());
    }
  }
  if (precision == Precision::kInt8) return visit(Int8Format());
  // The tensor-core modes round FP16 and FP32 to BF16 when they load them.
  return matrix.type == NumberType::kMxfp4 ? visit(WidenedMxfp4Format()) : visit(Bf16Format());
}

}  // namespace lockstep::compute::cuda
