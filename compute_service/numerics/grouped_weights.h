// The scalar definition of group-quantized weights: GGUF's integer formats, and those of quantized
// safetensors but for MXFP4.
//
// All of them have one common form. A row is a series of groups of 16 or 32 weights, and a weight
// is fma(scale, code, offset): a small whole number, and its group's FP32 scale and offset. The
// formats differ only in how a block of 32 or 256 weights stores those numbers. For example, Q4_K
// has two FP16 numbers d and m for 256 weights, two 6-bit steps s and t for each group of 32, and
// 4-bit codes. A group's scale is d * s, and its offset is -m * t. A zero point belongs to the
// code. In FP8 alone a code is no whole number, so FP8 has no int8 products.

#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include "compute_service/numerics/weight_formats.h"

namespace lockstep::compute {

inline constexpr int kMaxGroupSize = 32;

// E4M3 has no infinity. Its two NaNs are refused when a checkpoint is read.
constexpr float WidenFp8(uint8_t bits) {
  return Widen(Fp16{static_cast<uint16_t>((bits & 0x80) << 8 | (bits & 0x7F) << 7)}) * 256;
}

// A block's scale or shift, from its bits.
constexpr float WidenScaleBits(NumberType scale_type, uint32_t bits) {
  if (scale_type == NumberType::kFp16) return Widen(Fp16{static_cast<uint16_t>(bits)});
  return std::bit_cast<float>(scale_type == NumberType::kBf16 ? bits << 16 : bits);
}

// The scale of a group of NVFP4, rounded as the checkpoint's own library rounds it.
constexpr float ScaleFromFp8Step(const GroupCoding& coding, float block_scale, float step) {
  return (coding.divides_steps ? step / block_scale : step * block_scale) * coding.step_size;
}

// The fields of one block, each in bytes of its own. GroupCoding says what they mean.
struct UnpackedBlock {
  std::array<uint32_t, 2> numbers = {};       // The bits of the scale and of the shift.
  std::array<uint8_t, 16> scale_steps = {};   // [group]
  std::array<uint8_t, 16> offset_steps = {};  // [group]
  std::array<uint8_t, 256> codes;             // [weight]
};

// `stored` is one block, and need not be aligned. `format` is that of `type`.
void UnpackBlock(NumberType type, const WeightFormat& format, const char* stored,
                 UnpackedBlock& block);

struct WeightGroup {
  // Adding -0 changes no number, not even the sign of a zero.
  float operator[](int index) const { return std::fma(scale, codes[index], offset.value_or(-0.f)); }

  int size = 0;
  float scale = 0;
  std::optional<float> offset;
  std::array<float, kMaxGroupSize> codes = {};
};

WeightGroup GroupOf(const GroupCoding& coding, const UnpackedBlock& block, int index);

// `blocks` holds whole blocks.
std::vector<WeightGroup> DecodeGroups(NumberType type, BlockForm form, std::string_view blocks);

// The index of the first block with a scale or an offset that is infinite or NaN, if there is one.
// The format must be one of GGUF's.
std::optional<size_t> FindBlockThatIsNotFinite(NumberType type, std::string_view blocks);

// Calls visit(std::integral_constant<NumberType, type>()). The format must be group-quantized.
template <NumberType kType = kFirstGroupedType, typename Visit>
void VisitGroupedType(NumberType type, Visit visit) {
  if (type == kType) return visit(std::integral_constant<NumberType, kType>());
  constexpr NumberType kNext = NumberType{static_cast<int>(kType) + 1};
  if constexpr (FormatOf(kNext).is_grouped()) VisitGroupedType<kNext>(type, visit);
}

}  // namespace lockstep::compute
