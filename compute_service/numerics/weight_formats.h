// The table of weight formats, and the scalar decoder of each. Every weight widens to FP32 exactly.
//
// To add a format, add it to NumberType. Every switch over that type lists all its values and has
// no default, so the compiler then names each place that needs code: the table, the scalar decoder,
// and the decoders of the back ends. A format with scales also needs their use in the products, and
// its tensors in checkpoint/.

#pragma once

#include <algorithm>
#include <array>
#include <cstdlib>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compute_service/numerics/formats.h"
#include "compute_service/numerics/mxfp4.h"

namespace lockstep::compute {

// No checkpoint holds a matrix in kInt8. It is the format of the certified head's approximate copy,
// whose scales are kept apart, and it marks the integer and FP8 tensors of safetensors as bytes.
// The group-quantized formats come last (grouped_weights.h). kQ41 is GGUF's Q4_1, and so on.
// The integer formats of safetensors have vLLM's names: kUint4B8 is a 4-bit code less 8, and kUint4
// a 4-bit code less its group's own zero point.
enum class NumberType {
  kBf16,
  kFp16,
  kFp32,
  kMxfp4,
  kInt8,
  kQ80,
  kQ40,
  kQ41,
  kQ50,
  kQ51,
  kQ2K,
  kQ3K,
  kQ4K,
  kQ5K,
  kQ6K,
  kIq4Nl,
  kIq4Xs,
  kIq3S,
  kIq3Xxs,
  kUint4B8,
  kUint4,
  kUint8B128,
  kUint8,
  kNvfp4,
  kFp8
};
inline constexpr NumberType kFirstGroupedType = NumberType::kQ80;

// For a switch that treats all group-quantized formats alike: `case LOCKSTEP_GROUPED_TYPES:`.
// clang-format off
#define LOCKSTEP_GROUPED_TYPES                                                                 \
  NumberType::kQ80: case NumberType::kQ40: case NumberType::kQ41: case NumberType::kQ50:       \
  case NumberType::kQ51: case NumberType::kQ2K: case NumberType::kQ3K: case NumberType::kQ4K:  \
  case NumberType::kQ5K: case NumberType::kQ6K: case NumberType::kIq4Nl:                       \
  case NumberType::kIq4Xs: case NumberType::kIq3S: case NumberType::kIq3Xxs:                   \
  case NumberType::kUint4B8: case NumberType::kUint4: case NumberType::kUint8B128:             \
  case NumberType::kUint8: case NumberType::kNvfp4: case NumberType::kFp8
// clang-format on

// What a group has beside its scale, so that its weights need not lie evenly around zero.
enum class Shift {
  kNone,
  kOffset,    // A number that is added to each scaled code.
  kZeroPoint  // A whole number that is subtracted from each code.
};

// How the fields of a group-quantized format give its groups' codes, scales and shifts.
struct GroupCoding {
  using Levels = std::array<int8_t, 16>;

  constexpr std::array<uint8_t, 16> UnsignedLevels() const {
    std::array<uint8_t, 16> all = {};
    for (int i = 0; i < 16; ++i) all[i] = static_cast<uint8_t>((*levels)[i] + zero_point);
    return all;
  }
  // The most that a code plus the zero point can be.
  constexpr int MaxUnsignedCode() const {
    return levels ? std::ranges::max(UnsignedLevels()) : (1 << code_bit_count) - 1;
  }

  // The kinds of number that a group has: its scale, and its shift if there is one.
  constexpr int kind_count() const { return shift == Shift::kNone ? 1 : 2; }
  constexpr int scale_size_bytes() const { return scale_type == NumberType::kFp32 ? 4 : 2; }

  // A code is its stored bits less the zero point, or else the level that those bits choose. Even
  // then, adding the zero point makes every code unsigned.
  int code_bit_count = 0;
  int zero_point = 0;
  std::optional<Levels> levels;
  bool has_fp8_codes = false;  // The stored bits are a number in E4M3 instead.
  int group_size = 32;
  Shift shift = Shift::kNone;
  // Where a block has its scale. Its shift, if any, follows, and has the same type.
  int scale_position_bytes = 0;
  NumberType scale_type = NumberType::kFp16;
  // With steps, a group's scale is the block's, times step_size, times its step less zero_step. Its
  // offset is minus the block's, times a second step. Without them, it has the block's numbers.
  int step_bit_count = 0;  // In memory: 4, 6 or 8.
  int zero_step = 0;
  float step_size = 1;
  // In NVFP4 a step is a number in E4M3, which the block's scale multiplies or else divides.
  bool has_fp8_steps = false;
  bool divides_steps = false;
};

// What each matrix of quantized safetensors chooses for itself. GGUF's formats fix these.
struct BlockForm {
  bool operator==(const BlockForm&) const = default;

  int size = 0;  // 32, 64, 128 or 256 weights; or 0, to leave the format as the table has it.
  NumberType scale_type = NumberType::kFp16;
  bool divides_steps = false;
  // The weights that share a scale in memory, if that is more than `size`. A row may end within
  // them.
  int scale_span = 0;
};

struct WeightFormat {
  const char* name = nullptr;
  // Stands for the format in a model's fingerprint, so it never changes.
  int fingerprint_id = 0;
  // The `dtype` of its tensors in a safetensors file; null if no file holds it.
  const char* safetensors_type = nullptr;
  // The size of one element of such a tensor.
  int element_size_bytes = 0;
  // How many neighbouring weights of a row share a scale; 1 if there are no scales.
  int block_size = 1;
  // A floating-point format, which the 16-bit and tensor-core modes round to their own.
  bool is_float = false;
  // With --precision int8, these weights are multiplied by activations that are rounded to int8.
  bool has_int8_products = false;
  int gguf_id = -1;          // Its number in a GGUF file, or -1.
  int block_size_bytes = 0;  // In a GGUF file, or as SafetensorsFormat describes.
  GroupCoding coding;        // For the group-quantized formats alone.
  int scale_span = 1;        // See BlockForm.

  constexpr bool is_quantized() const { return block_size > 1; }
  constexpr bool is_grouped() const { return coding.code_bit_count > 0; }
};

constexpr WeightFormat GroupedFormat(const char* name, int gguf_id, int block_size,
                                     int block_size_bytes, const GroupCoding& coding) {
  return {name, 100 + gguf_id, nullptr,          1,      block_size, false,
          true, gguf_id,       block_size_bytes, coding, block_size};
}

// Safetensors keep codes and scales in separate tensors, in many orders. They are read into blocks
// of the scale, the zero point less the format's own, a byte for each step, and then the codes, the
// lowest bits first. Fingerprints hash these blocks, so their layout never changes.
constexpr WeightFormat SafetensorsFormat(const char* name, int fingerprint_id, GroupCoding coding,
                                         BlockForm form) {
  const int size = std::max(32, form.size);
  coding.scale_type = form.scale_type;
  coding.divides_steps = form.divides_steps;
  const int size_bytes = coding.kind_count() * coding.scale_size_bytes() +
                         size / coding.group_size * coding.step_bit_count / 8 +
                         size * coding.code_bit_count / 8;
  return {name,
          fingerprint_id,
          nullptr,
          1,
          size,
          false,
          !coding.has_fp8_codes,
          -1,
          size_bytes,
          coding,
          std::max(size, form.scale_span)};
}

inline constexpr GroupCoding::Levels kIq4Levels = {-127, -104, -83, -65, -49, -35, -22, -10,
                                                   1,    13,   25,  38,  53,  69,  89,  113};
// Eight magnitudes and their negatives: see codebooks.h.
inline constexpr GroupCoding::Levels kIq3SLevels = {1,  3,  5,  7,  9,  11,  13,  15,
                                                    -1, -3, -5, -7, -9, -11, -13, -15};
inline constexpr GroupCoding::Levels kIq3XxsLevels = {4,  12,  20,  28,  36,  44,  52,  62,
                                                      -4, -12, -20, -28, -36, -44, -52, -62};

constexpr WeightFormat FormatOf(NumberType type, BlockForm form = {}) {
  switch (type) {
    case NumberType::kBf16:
      return {"BF16", 0, "BF16", 2, 1, true, false, 30, 2};
    case NumberType::kFp16:
      return {"FP16", 1, "F16", 2, 1, true, false, 1, 2};
    case NumberType::kFp32:
      return {"FP32", 2, "F32", 4, 1, true, false, 0, 4};
    case NumberType::kMxfp4:
      return {"MXFP4", 3, "U8", 1, kMxfp4BlockSize, false, true, 39, 17};
    case NumberType::kInt8:
      return {"int8", 4, nullptr, 1, 1, false, false};
    case NumberType::kQ80:
      return GroupedFormat("Q8_0", 8, 32, 34, {.code_bit_count = 8, .zero_point = 128});
    case NumberType::kQ40:
      return GroupedFormat("Q4_0", 2, 32, 18, {.code_bit_count = 4, .zero_point = 8});
    case NumberType::kQ41:
      return GroupedFormat("Q4_1", 3, 32, 20, {.code_bit_count = 4, .shift = Shift::kOffset});
    case NumberType::kQ50:
      return GroupedFormat("Q5_0", 6, 32, 22, {.code_bit_count = 5, .zero_point = 16});
    case NumberType::kQ51:
      return GroupedFormat("Q5_1", 7, 32, 24, {.code_bit_count = 5, .shift = Shift::kOffset});
    case NumberType::kQ2K:
      return GroupedFormat("Q2_K", 10, 256, 84,
                           {.code_bit_count = 2,
                            .group_size = 16,
                            .shift = Shift::kOffset,
                            .scale_position_bytes = 80,
                            .step_bit_count = 4});
    case NumberType::kQ3K:
      return GroupedFormat("Q3_K", 11, 256, 110,
                           {.code_bit_count = 3,
                            .zero_point = 4,
                            .group_size = 16,
                            .scale_position_bytes = 108,
                            .step_bit_count = 6,
                            .zero_step = 32});
    case NumberType::kQ4K:
      return GroupedFormat("Q4_K", 12, 256, 144,
                           {.code_bit_count = 4, .shift = Shift::kOffset, .step_bit_count = 6});
    case NumberType::kQ5K:
      return GroupedFormat("Q5_K", 13, 256, 176,
                           {.code_bit_count = 5, .shift = Shift::kOffset, .step_bit_count = 6});
    case NumberType::kQ6K:
      return GroupedFormat("Q6_K", 14, 256, 210,
                           {.code_bit_count = 6,
                            .zero_point = 32,
                            .group_size = 16,
                            .scale_position_bytes = 208,
                            .step_bit_count = 8,
                            .zero_step = 128});
    case NumberType::kIq4Nl:
      return GroupedFormat("IQ4_NL", 20, 32, 18,
                           {.code_bit_count = 4, .zero_point = 128, .levels = kIq4Levels});
    case NumberType::kIq4Xs:
      return GroupedFormat("IQ4_XS", 23, 256, 136,
                           {.code_bit_count = 4,
                            .zero_point = 128,
                            .levels = kIq4Levels,
                            .step_bit_count = 6,
                            .zero_step = 32});
    case NumberType::kIq3S:
      return GroupedFormat(
          "IQ3_S", 21, 256, 110,
          {.code_bit_count = 4, .zero_point = 15, .levels = kIq3SLevels, .step_bit_count = 6});
    case NumberType::kIq3Xxs:
      return GroupedFormat("IQ3_XXS", 18, 256, 98,
                           {.code_bit_count = 4,
                            .zero_point = 62,
                            .levels = kIq3XxsLevels,
                            .step_bit_count = 6,
                            .step_size = 0.25f});
    case NumberType::kUint4B8:
      return SafetensorsFormat("UINT4B8", 5, {.code_bit_count = 4, .zero_point = 8}, form);
    case NumberType::kUint4:
      return SafetensorsFormat("UINT4", 6, {.code_bit_count = 4, .shift = Shift::kZeroPoint}, form);
    case NumberType::kUint8B128:
      return SafetensorsFormat("UINT8B128", 7, {.code_bit_count = 8, .zero_point = 128}, form);
    case NumberType::kUint8:
      return SafetensorsFormat(
          "UINT8", 8, {.code_bit_count = 8, .zero_point = 128, .shift = Shift::kZeroPoint}, form);
    case NumberType::kNvfp4:
      return SafetensorsFormat("NVFP4", 9,
                               {.code_bit_count = 4,
                                .zero_point = 12,
                                .levels = kDoubledCodes,
                                .group_size = 16,
                                .step_bit_count = 8,
                                .step_size = 0.5f,
                                .has_fp8_steps = true},
                               form);
    case NumberType::kFp8:
      return SafetensorsFormat("FP8", 10, {.code_bit_count = 8, .has_fp8_codes = true}, form);
  }
  return {};
}

// Every value of NumberType, in order.
std::vector<NumberType> AllNumberTypes();
std::vector<NumberType> AllGroupedTypes();

constexpr size_t SizeBytes(NumberType type) { return FormatOf(type).element_size_bytes; }

// The format in which a device holds weights that the checkpoint has as `stored`.
constexpr NumberType TypeInMemory(Precision precision, NumberType stored) {
  const bool narrows = Has16Bits(precision) || SumsAsTensorCores(precision);
  if (!narrows || !FormatOf(stored).is_float) return stored;
  return precision == Precision::kFp16 ? NumberType::kFp16 : NumberType::kBf16;
}

// Calls visit(T{}) with the C++ type of one weight. The format must not be quantized.
template <typename Visit>
auto VisitNumberType(NumberType type, Visit visit) {
  switch (type) {
    case NumberType::kBf16:
      return visit(Bf16{});
    case NumberType::kFp16:
      return visit(Fp16{});
    case NumberType::kFp32:
      return visit(float{});
    case NumberType::kInt8:
      return visit(int8_t{});
    case NumberType::kMxfp4:
    case LOCKSTEP_GROUPED_TYPES:
      break;
  }
  std::abort();
}

// The scalar decoder, which defines the value of each weight. `values` and `scales` hold whole
// blocks as a checkpoint stores them, and need not be aligned.
std::vector<float> DecodeWeights(NumberType type, std::string_view values,
                                 std::string_view scales = {}, BlockForm form = {});

// The bytes of an array of `type`, which must be a floating-point format.
std::string NarrowedTo(NumberType type, std::span<const float> values);

}  // namespace lockstep::compute
