#include "compute_service/numerics/grouped_weights.h"

#include <bit>
#include <cstring>

#include "compute_service/numerics/codebooks.h"

namespace lockstep::compute {
namespace {

template <typename T>
T ReadUnaligned(const uint8_t* from) {
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
}

// GGUF stores fields of kBits bits in runs of kRunSize bytes. The lowest bits of a run's bytes are
// its first kRunSize fields, the next bits the next fields, and so on. This puts kCount such fields
// into `to`, above the kLowBits bits that are there.
template <int kBits, int kRunSize, int kCount, int kLowBits = 0>
void UnpackFields(const uint8_t* __restrict from, uint8_t* __restrict to) {
  for (int first = 0; first < kCount; first += kRunSize) {
    const uint8_t* run = from + first / (8 / kBits * kRunSize) * kRunSize;
    const int shift = first / kRunSize * kBits % 8;
    for (int i = 0; i < kRunSize; ++i) {
      const int field = run[i] >> shift & ((1 << kBits) - 1);
      to[first + i] =
          static_cast<uint8_t>(kLowBits == 0 ? field : to[first + i] | field << kLowBits);
    }
  }
}

// Q5_0 and Q5_1: the fifth bits in order, and then the low four bits.
void UnpackFiveBitCodes(const uint8_t* from, uint8_t* codes) {
  UnpackFields<4, 16, 32>(from + 4, codes);
  UnpackFields<1, 1, 32, 4>(from, codes);
}

// Q4_K and Q5_K: sixteen 6-bit steps in twelve bytes.
void UnpackSixBitSteps(const uint8_t* from, UnpackedBlock& block) {
  for (int i = 0; i < 4; ++i) {
    block.scale_steps[i] = from[i] & 63;
    block.offset_steps[i] = from[i + 4] & 63;
    block.scale_steps[i + 4] = (from[i + 8] & 15) | (from[i] >> 6) << 4;
    block.offset_steps[i + 4] = from[i + 8] >> 4 | (from[i + 4] >> 6) << 4;
  }
}

// Four codes from a codebook's entry. Bit i of `signs` makes weight i negative.
void UnpackCodebookEntry(uint16_t entry, uint32_t signs, uint8_t* codes) {
  for (int i = 0; i < 4; ++i) codes[i] = (entry >> (9 - 3 * i) & 7) | (signs >> i & 1) << 3;
}

// After the scale: 64 indexes, their ninth bits, a sign for each weight, and 4 bits for each group.
void UnpackIq3S(const uint8_t* from, UnpackedBlock& block) {
  for (int i = 0; i < 64; ++i) {
    const int index = from[2 + i] | (from[66 + i / 8] >> i % 8 & 1) << 8;
    UnpackCodebookEntry(kIq3SCodebook[index], from[74 + i / 2] >> i % 2 * 4, &block.codes[4 * i]);
  }
  for (int i = 0; i < 8; ++i) block.scale_steps[i] = 2 * (from[106 + i / 2] >> i % 2 * 4 & 15) + 1;
}

// After the scale: 64 indexes, and a word for each group, with 7 signs for each 8 weights and 4
// bits for the step. The eighth sign makes the number of negative weights even.
void UnpackIq3Xxs(const uint8_t* from, UnpackedBlock& block) {
  for (int i = 0; i < 64; ++i) {
    const auto word = ReadUnaligned<uint32_t>(from + 66 + i / 8 * 4);
    uint32_t signs = word >> i % 8 / 2 * 7 & 127;
    signs |= std::popcount(signs) % 2 << 7;
    UnpackCodebookEntry(kIq3XxsCodebook[from[2 + i]], signs >> i % 2 * 4, &block.codes[4 * i]);
    block.scale_steps[i / 8] = 2 * (word >> 28) + 1;
  }
}

// See SafetensorsFormat. `from` points past the block's numbers.
void UnpackSafetensorsBlock(const WeightFormat& format, const uint8_t* from, UnpackedBlock& block) {
  const GroupCoding& coding = format.coding;
  const int step_count = coding.has_fp8_steps ? format.block_size / coding.group_size : 0;
  std::copy_n(from, step_count, block.scale_steps.begin());
  from += step_count;
  if (coding.code_bit_count == 8) {
    std::copy_n(from, format.block_size, block.codes.begin());
    return;
  }
  for (int first = 0; first < format.block_size; first += kMaxGroupSize) {
    UnpackFields<4, 1, kMaxGroupSize>(from + first / 2, &block.codes[first]);
  }
}

}  // namespace

void UnpackBlock(NumberType type, const WeightFormat& format, const char* stored,
                 UnpackedBlock& block) {
  const auto* from = reinterpret_cast<const uint8_t*>(stored);
  uint8_t* codes = block.codes.data();
  uint8_t* steps = block.scale_steps.data();
  const int number_size = format.coding.scale_size_bytes();
  const uint8_t* number = from + format.coding.scale_position_bytes;
  for (int kind = 0; kind < format.coding.kind_count(); ++kind, number += number_size) {
    block.numbers[kind] =
        number_size == 2 ? ReadUnaligned<uint16_t>(number) : ReadUnaligned<uint32_t>(number);
  }
  switch (type) {
    case NumberType::kQ80:
      for (int i = 0; i < 32; ++i) codes[i] = from[2 + i] ^ 0x80;
      return;
    case NumberType::kQ40:
    case NumberType::kIq4Nl:
      return UnpackFields<4, 16, 32>(from + 2, codes);
    case NumberType::kQ41:
      return UnpackFields<4, 16, 32>(from + 4, codes);
    case NumberType::kQ50:
      return UnpackFiveBitCodes(from + 2, codes);
    case NumberType::kQ51:
      return UnpackFiveBitCodes(from + 4, codes);
    case NumberType::kQ2K:
      for (int i = 0; i < 16; ++i) {
        block.scale_steps[i] = from[i] & 15;
        block.offset_steps[i] = from[i] >> 4;
      }
      return UnpackFields<2, 32, 256>(from + 16, codes);
    case NumberType::kQ3K:
      UnpackFields<4, 8, 16>(from + 96, steps);
      UnpackFields<2, 4, 16, 4>(from + 104, steps);
      UnpackFields<2, 32, 256>(from + 32, codes);
      return UnpackFields<1, 32, 256, 2>(from, codes);
    case NumberType::kQ4K:
      UnpackSixBitSteps(from + 4, block);
      return UnpackFields<4, 32, 256>(from + 16, codes);
    case NumberType::kQ5K:
      UnpackSixBitSteps(from + 4, block);
      UnpackFields<4, 32, 256>(from + 48, codes);
      return UnpackFields<1, 32, 256, 4>(from + 16, codes);
    case NumberType::kQ6K:
      for (int i = 0; i < 16; ++i) steps[i] = from[192 + i] ^ 0x80;
      UnpackFields<4, 64, 256>(from, codes);
      return UnpackFields<2, 32, 256, 4>(from + 128, codes);
    case NumberType::kIq4Xs:
      UnpackFields<4, 1, 8>(from + 4, steps);
      UnpackFields<2, 1, 8, 4>(from + 2, steps);
      return UnpackFields<4, 16, 256>(from + 8, codes);
    case NumberType::kIq3S:
      return UnpackIq3S(from, block);
    case NumberType::kIq3Xxs:
      return UnpackIq3Xxs(from, block);
    case NumberType::kUint4B8:
    case NumberType::kUint4:
    case NumberType::kUint8B128:
    case NumberType::kUint8:
    case NumberType::kNvfp4:
    case NumberType::kFp8:
      return UnpackSafetensorsBlock(format, number, block);
    case NumberType::kBf16:
    case NumberType::kFp16:
    case NumberType::kFp32:
    case NumberType::kMxfp4:
    case NumberType::kInt8:
      std::abort();
  }
}

WeightGroup GroupOf(const GroupCoding& coding, const UnpackedBlock& block, int index) {
  const float shift = WidenScaleBits(coding.scale_type, block.numbers[1]);
  WeightGroup group = {.size = coding.group_size,
                       .scale = WidenScaleBits(coding.scale_type, block.numbers[0])};
  if (coding.shift == Shift::kOffset) group.offset = shift;
  if (coding.has_fp8_steps) {
    group.scale = ScaleFromFp8Step(coding, group.scale, WidenFp8(block.scale_steps[index]));
  } else if (coding.step_bit_count > 0) {
    group.scale = group.scale * coding.step_size *
                  static_cast<float>(block.scale_steps[index] - coding.zero_step);
    if (group.offset) *group.offset *= -static_cast<float>(block.offset_steps[index]);
  }
  for (int i = 0; i < group.size; ++i) {
    const uint8_t bits = block.codes[index * group.size + i];
    const int whole = coding.levels ? (*coding.levels)[bits] : bits - coding.zero_point;
    group.codes[i] = coding.has_fp8_codes ? WidenFp8(bits) : static_cast<float>(whole);
    if (coding.shift == Shift::kZeroPoint) group.codes[i] -= shift;
  }
  return group;
}

std::vector<WeightGroup> DecodeGroups(NumberType type, BlockForm form, std::string_view blocks) {
  const WeightFormat format = FormatOf(type, form);
  std::vector<WeightGroup> groups;
  UnpackedBlock block;
  for (size_t at = 0; at < blocks.size(); at += format.block_size_bytes) {
    UnpackBlock(type, format, &blocks[at], block);
    for (int index = 0; index < format.block_size / format.coding.group_size; ++index) {
      groups.push_back(GroupOf(format.coding, block, index));
    }
  }
  return groups;
}

std::optional<size_t> FindBlockThatIsNotFinite(NumberType type, std::string_view blocks) {
  const WeightFormat format = FormatOf(type);
  const auto is_finite = [&](size_t at) {
    return std::isfinite(Widen(ReadUnaligned<Fp16>(reinterpret_cast<const uint8_t*>(&blocks[at]))));
  };
  for (size_t index = 0; index * format.block_size_bytes < blocks.size(); ++index) {
    const size_t at = index * format.block_size_bytes + format.coding.scale_position_bytes;
    if (!is_finite(at) || (format.coding.shift != Shift::kNone && !is_finite(at + 2))) return index;
  }
  return std::nullopt;
}

}  // namespace lockstep::compute
