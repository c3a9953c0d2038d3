// Reads group-quantized weights (grouped_panels.h) in registers.
//
// The format is a value here, not a template argument: every lane takes the same branches, which
// cost little, and twenty formats times every kernel and architecture would take too long to
// compile.
//
// Codes are read a "unit" at a time: the eight neighbouring codes of one slot that a lane gives to
// an `mma`. A unit lies in at most two words. Scales are expanded once for each segment, by one
// lane for each slot, into a table of floats in shared memory.

#pragma once

#include "compute_service/backend/cuda/decode.h"
#include "compute_service/backend/cuda/warp.h"

namespace lockstep::compute::cuda {

inline constexpr int kUnitSize = 8;
inline constexpr int kBlockUnitCount = kBlockSize / kUnitSize;
// A table is [scale or shift, group, slot]. This is the most floats that one takes.
inline constexpr int kMaxScaleTableCount = 2 * 16 * kPanelWidth;

// Where one of a block's four units lies, and how to restore it.
class UnitReader {
 public:
  __device__ UnitReader(const PackedMatrix& matrix, int unit)
      : matrix_(matrix),
        unit_(unit),
        bit_count_(matrix.coding.code_bit_count),
        low_bit_count_(bit_count_ >= 4 ? 4 : 2) {}

  // These count from the block's first word.
  __device__ int first_word() const {
    return bit_count_ == 8 ? 2 * unit_ : unit_ * low_bit_count_ / 4;
  }
  __device__ int second_word() const {
    return bit_count_ == 8 ? 2 * unit_ + 1
                           : low_bit_count_ + unit_ * (bit_count_ - low_bit_count_) / 4;
  }
  __device__ bool has_second_word() const { return bit_count_ != low_bit_count_; }

  // Turns the two words of each of kCount slots into its first four and last four codes, in int8.
  // A group's own zero point is not yet subtracted. FP8 stays as it is.
  template <int kCount>
  __device__ __forceinline__ void Decode(uint2 (&words)[kCount]) const {
    if (matrix_.coding.levels) {
#pragma unroll
      for (uint2& each : words) each = LookUp(each.x);
      return;
    }
    if (bit_count_ == 4) {
#pragma unroll
      for (uint2& each : words) each = {each.x & 0x0F0F0F0F, each.x >> 4 & 0x0F0F0F0F};
    } else if (bit_count_ != 8) {
#pragma unroll
      for (uint2& each : words) {
        const uint2 low = QuadsOf(each.x, low_bit_count_);
        const uint2 high = QuadsOf(each.y, bit_count_ - low_bit_count_);
        each = {low.x | high.x << low_bit_count_, low.y | high.y << low_bit_count_};
      }
    }
    if (matrix_.coding.zero_point == 0) return;
    // Adding 128 less the zero point carries into no other byte.
    const uint32_t addend = (128 - matrix_.coding.zero_point) * 0x01010101U;
#pragma unroll
    for (uint2& each : words)
      each = {(each.x + addend) ^ 0x80808080, (each.y + addend) ^ 0x80808080};
  }

 private:
  __device__ uint2 QuadsOf(uint32_t word, int plane_bit_count) const {
    const uint32_t mask = 0x01010101U * ((1U << plane_bit_count) - 1);
    const int shift = 2 * unit_ * plane_bit_count & 7;
    return {word >> shift & mask, word >> (shift + plane_bit_count) & mask};
  }

  // A byte permutation looks four nibbles up among eight levels, so each half of the table takes
  // one.
  __device__ uint2 LookUp(uint32_t word) const {
    const uint4& levels = matrix_.levels;
    uint32_t both[2];  // The two quads' codes take turns.
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      const uint32_t indexes = (word & 0x77777777) >> 16 * half;
      const uint32_t is_high = PermuteBytes(word << 4, word, half == 0 ? 0xD9C8 : 0xFBEA);
      both[half] = (PermuteBytes(levels.x, levels.y, indexes) & ~is_high) |
                   (PermuteBytes(levels.z, levels.w, indexes) & is_high);
    }
    return {PermuteBytes(both[0], both[1], 0x6420), PermuteBytes(both[0], both[1], 0x7531)};
  }

  const PackedMatrix& matrix_;
  const int unit_;
  const int bit_count_;
  const int low_bit_count_;  // Those of the wider plane.
};

// Four numbers in E4M3, as WidenFp8 defines them.
__device__ inline void WidenFp8Quad(uint32_t quad, float* values) {
#pragma unroll
  for (int half = 0; half < 2; ++half) {
    const uint32_t pair = PermuteBytes(quad, 0, half == 0 ? 0x1404 : 0x3424);
    WidenHalves((pair & 0x80008000) | (pair >> 1 & 0x3F803F80), values + 2 * half);
  }
#pragma unroll
  for (int i = 0; i < 4; ++i) values[i] *= 256;
}

// One slot's scales and shifts in one segment.
class SlotScales {
 public:
  __device__ SlotScales(const PackedMatrix& matrix, const uint4* segment, int slot)
      : coding_(matrix.coding),
        layout_(matrix.groups),
        words_(reinterpret_cast<const uint32_t*>(segment) + slot) {}

  // Calls visit(index, value) for each entry of the slot's column of a table, as GroupOf defines
  // it. The groups past a row's end get finite scales, and offsets of +0.
  template <int kGroupCount, int kKindCount, typename Visit>
  __device__ __forceinline__ void ForEach(Visit visit) const {
    // Every format with groups of 16 has steps, and NVFP4 is one of those without shifts.
    constexpr bool kMayBeNvfp4 = kGroupCount == 16 && kKindCount == 1;
    if (kMayBeNvfp4 ? coding_.has_fp8_steps : kGroupCount == 8 && coding_.step_bit_count == 0) {
      const int scale_count = Afresh(layout_.scale_count);
      float values[kKindCount * kGroupCount];
#pragma unroll
      for (int i = 0; i < kKindCount * kGroupCount; ++i)
        values[i] = Number(static_cast<uint32_t>(i * scale_count) / kGroupCount);
      if constexpr (kMayBeNvfp4) ApplyFp8Steps(values);
#pragma unroll
      for (int i = 0; i < kKindCount * kGroupCount; ++i) visit(i, values[i]);
      return;
    }
    constexpr int kQuadCount = kKindCount * kGroupCount / 4;
    const float units[] = {Number(0) * coding_.step_size, kKindCount == 2 ? -Number(1) : 0};
    uint32_t quads[kQuadCount];
#pragma unroll
    for (int i = 0; i < kQuadCount; ++i) quads[i] = StepQuad(kQuadCount, i);
#pragma unroll
    for (int i = 0; i < kKindCount * kGroupCount; ++i) {
      const float step = WidenByte(quads[i / 4], i % 4,
                                   static_cast<float>(i < kGroupCount ? coding_.zero_step : 0));
      visit(i, units[i / kGroupCount] * step);
    }
  }

  // The same for a format that is known only at run time.
  template <typename Visit>
  __device__ __forceinline__ void ForEach(Visit visit) const {
    const bool has_shifts = coding_.shift != Shift::kNone;
    if (coding_.group_size == 16) return has_shifts ? ForEach<16, 2>(visit) : ForEach<16, 1>(visit);
    has_shifts ? ForEach<8, 2>(visit) : ForEach<8, 1>(visit);
  }

 private:
  __device__ float Number(uint32_t index) const {
    const bool is_whole_word = coding_.scale_type == NumberType::kFp32;
    const uint32_t word = words_[(is_whole_word ? index : index >> 1) * kPanelWidth];
    const uint32_t half = word >> (index & 1) * 16;
    float halves[2];
    WidenHalves(half, halves);
    return coding_.scale_type == NumberType::kFp16
               ? halves[0]
               : std::bit_cast<float>(is_whole_word ? word : half << 16);
  }

  // Steps have 8 bits, or a plane of 4 and perhaps one of 2.
  __device__ uint32_t StepQuad(int quad_count, int quad) const {
    const uint32_t* steps = words_ + layout_.steps_word * kPanelWidth;
    if (coding_.step_bit_count == 8) return steps[quad * kPanelWidth];
    const uint32_t low = steps[quad / 2 * kPanelWidth] >> quad % 2 * 4 & 0x0F0F0F0F;
    if (coding_.step_bit_count == 4) return low;
    if (quad_count == 2) return low | UnfoldSteps(words_[0] >> 16, quad);
    return low | (steps[(quad_count / 2 + quad / 4) * kPanelWidth] >> quad % 4 * 2 & 0x03030303)
                     << 4;
  }

  __device__ __forceinline__ void ApplyFp8Steps(float* values) const {
#pragma unroll
    for (int first = 0; first < 16; first += 4) {
      float steps[4];
      WidenFp8Quad(words_[(layout_.steps_word + first / 4) * kPanelWidth], steps);
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        float& value = values[first + i];
        if (std::bit_cast<uint32_t>(value) != 0) value = ScaleFromFp8Step(coding_, value, steps[i]);
      }
    }
  }

  const GroupCoding& coding_;
  const GroupedLayout& layout_;
  const uint32_t* words_;
};

// For the FP32 kernels, in which a lane follows one slot. It holds the words of one block.
class SlotBlock {
 public:
  __device__ __forceinline__ void Load(const PackedMatrix& matrix, const uint4* panel, int block,
                                       int slot) {
    const uint32_t* words = reinterpret_cast<const uint32_t*>(matrix.CodesIn(panel, block)) + slot;
#pragma unroll
    for (int unit = 0; unit < kBlockUnitCount; ++unit) {
      const UnitReader reader(matrix, unit);
      units_[unit] = {words[reader.first_word() * kPanelWidth],
                      reader.has_second_word() ? words[reader.second_word() * kPanelWidth] : 0};
    }
  }

  // Sets eight weights. `scale_at(index)` is an entry of the slot's column of the table, and
  // `block` counts within the segment.
  template <typename ScaleAt>
  __device__ __forceinline__ void Widen(const PackedMatrix& matrix, int block, int unit,
                                        ScaleAt scale_at, float* weights) const {
    const GroupCoding& coding = matrix.coding;
    uint2 codes[] = {units_[unit]};
    UnitReader(matrix, unit).Decode(codes);
    const int group = coding.group_size == 16 ? 2 * block + unit / 2 : block;
    const float scale = scale_at(group);
    const float shift =
        coding.shift == Shift::kNone ? 0 : scale_at(matrix.groups.group_count + group);
    if (coding.has_fp8_codes) {
      WidenFp8Quad(codes[0].x, weights);
      WidenFp8Quad(codes[0].y, weights + 4);
    } else {
      const float zero = 128 + (coding.shift == Shift::kZeroPoint ? shift : 0);
#pragma unroll
      for (int i = 0; i < kUnitSize; ++i) {
        const uint32_t quad = (i < 4 ? codes[0].x : codes[0].y) ^ 0x80808080;
        weights[i] = WidenByte(quad, i % 4, zero);
      }
    }
    const float offset = coding.shift == Shift::kOffset ? shift : -0.f;
#pragma unroll
    for (int i = 0; i < kUnitSize; ++i) weights[i] = std::fma(scale, weights[i], offset);
  }

 private:
  uint2 units_[kBlockUnitCount];
};

}  // namespace lockstep::compute::cuda
