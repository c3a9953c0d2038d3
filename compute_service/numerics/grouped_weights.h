// The scalar definition of group-quantized weights, which are GGUF's integer formats.
//
// All of them have one common form. A row is a series of groups of 16 or 32 weights, and a weight
// is fma(scale, code, offset): a signed 8-bit code, and its group's FP32 scale and offset. The
// formats differ only in how a block of 32 or 256 weights stores those numbers. For example, Q4_K
// has two FP16 numbers d and m for 256 weights, two 6-bit steps s and t for each group of 32, and
// 4-bit codes. A group's scale is d * s, and its offset is -m * t.

#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <type_traits>
#include <vector>

#include "compute_service/numerics/weight_formats.h"

namespace lockstep::compute {

inline constexpr int kMaxGroupSize = 32;

// The fields of one block, each in bytes of its own. GroupCoding says what they mean.
struct UnpackedBlock {
  Fp16 scale = {};
  Fp16 offset = {};
  std::array<uint8_t, 16> scale_steps = {};   // [group]
  std::array<uint8_t, 16> offset_steps = {};  // [group]
  std::array<uint8_t, 256> codes;             // [weight]
};

// `stored` is one block as a GGUF file has it, and need not be aligned.
void UnpackBlock(NumberType type, const char* stored, UnpackedBlock& block);

struct WeightGroup {
  // Adding -0 changes no number, not even the sign of a zero.
  float operator[](int index) const {
    return std::fma(scale, static_cast<float>(codes[index]), offset.value_or(-0.f));
  }

  int size = 0;
  float scale = 0;
  std::optional<float> offset;
  std::array<int8_t, kMaxGroupSize> codes = {};
};

WeightGroup GroupOf(const GroupCoding& coding, const UnpackedBlock& block, int index);

// `blocks` holds whole blocks as a GGUF file has them.
std::vector<WeightGroup> DecodeGroups(NumberType type, std::string_view blocks);

// The index of the first block with a scale or an offset that is infinite or NaN, if there is one.
std::optional<size_t> FindBlockThatIsNotFinite(NumberType type, std::string_view blocks);

// Calls visit(std::integral_constant<NumberType, type>()). The format must be group-quantized.
template <NumberType kType = kFirstGroupedType, typename Visit>
void VisitGroupedType(NumberType type, Visit visit) {
  if (type == kType) return visit(std::integral_constant<NumberType, kType>());
  constexpr NumberType kNext = NumberType{static_cast<int>(kType) + 1};
  if constexpr (FormatOf(kNext).is_grouped()) VisitGroupedType<kNext>(type, visit);
}

}  // namespace lockstep::compute
