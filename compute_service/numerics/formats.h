// The precisions, the number formats of activations and the KV cache, and the conversions between
// them. weight_formats.h has the formats of weights.

#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>
#include <span>
#include <string>

#include "compute_service/numerics/shared.h"

namespace lockstep::compute {

// In kInt8, the activations that are multiplied by quantized weights are rounded to int8 in blocks
// of
// 32. In kBf16 and kFp16, weights and each operation's results are rounded to 16 bits, and the
// order of a sum is not fixed. kBf16Hopper and kBf16Ampere are exact modes: see tensor_cores.h.
enum class Precision { kFp32, kInt8, kBf16, kFp16, kBf16Hopper, kBf16Ampere };

constexpr bool Has16Bits(Precision precision) {
  return precision == Precision::kBf16 || precision == Precision::kFp16;
}

constexpr bool SumsAsTensorCores(Precision precision) {
  return precision == Precision::kBf16Hopper || precision == Precision::kBf16Ampere;
}

enum class KvType { kFp32, kBf16, kInt8 };

struct Bf16 {
  uint16_t bits;
};

struct Fp16 {
  uint16_t bits;
};

constexpr float Widen(float value) { return value; }

constexpr float Widen(int8_t code) { return code; }

constexpr float Widen(Bf16 value) { return std::bit_cast<float>(uint32_t{value.bits} << 16); }

constexpr float Widen(Fp16 value) {
  const uint32_t sign = (value.bits & 0x8000U) << 16;
  const uint32_t magnitude = (value.bits & 0x7FFFU) << 13;
  if ((value.bits & 0x7C00) == 0x7C00) return std::bit_cast<float>(sign | 0x7F800000 | magnitude);
  // The product moves the exponent's bias from 15 to 127, and normalizes a subnormal.
  return std::bit_cast<float>(sign | magnitude) * 0x1p112f;
}

// Calls visit(T{}) with the C++ type of the cache's elements.
template <typename Visit>
auto VisitKvType(KvType type, Visit visit) {
  if (type == KvType::kBf16) return visit(Bf16{});
  if (type == KvType::kInt8) return visit(int8_t{});
  return visit(float{});
}

// To the nearest, ties to even.
LOCKSTEP_SHARED inline Bf16 RoundToBf16(float value) {
  const auto bits = std::bit_cast<uint32_t>(value);
  if (std::isnan(value)) return {0x7FC0};
  return {static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16)};
}

// Adding this to a number of at most 2^22 rounds it to an integer, ties to even.
inline constexpr float kIntegerRounder = 0x1.8p23f;

LOCKSTEP_SHARED inline float RoundToEven(float value) {
  return value + kIntegerRounder - kIntegerRounder;
}

// To the nearest, ties to even.
LOCKSTEP_SHARED inline Fp16 RoundToFp16(float value) {
  if (std::isnan(value)) return {0x7E00};
  const float magnitude = std::abs(value);
  const uint32_t rebiased = std::bit_cast<uint32_t>(magnitude) - (uint32_t{127 - 15} << 23);
  uint32_t bits = (rebiased + 0xFFF + (rebiased >> 13 & 1)) >> 13;
  if (magnitude < 0x1p-14f) bits = static_cast<uint32_t>(RoundToEven(magnitude * 0x1p24f));
  if (magnitude >= 65520) bits = 0x7C00;
  return {static_cast<uint16_t>((std::bit_cast<uint32_t>(value) >> 16 & 0x8000) | bits)};
}

// Rounds an operation's result as the precision requires.
LOCKSTEP_SHARED inline float RoundTo(Precision precision, float value) {
  if (!Has16Bits(precision)) return value;
  return precision == Precision::kBf16 ? Widen(RoundToBf16(value)) : Widen(RoundToFp16(value));
}

// Returns NaN if any value is NaN.
inline float LargestMagnitude(std::span<const float> values) {
  uint32_t bits = 0;
  for (const float value : values) bits = std::max(bits, std::bit_cast<uint32_t>(std::abs(value)));
  return std::bit_cast<float>(bits);
}

// Values in int8 share a scale, and each stands for code * scale.
LOCKSTEP_SHARED inline float Int8Scale(float largest_magnitude) { return largest_magnitude / 127; }

// If this is false, every code is 0: zeros stay zeros, and values that are not finite decode as
// NaN.
LOCKSTEP_SHARED inline bool HasInt8Codes(float scale) { return scale > 0 && std::isfinite(scale); }

LOCKSTEP_SHARED inline int8_t RoundToInt8(float value, float scale) {
  if (!HasInt8Codes(scale)) return 0;
  // A subnormal scale is coarse, so a quotient can pass 127.
  return static_cast<int8_t>(RoundToEven(std::clamp(value / scale, -127.f, 127.f)));
}

}  // namespace lockstep::compute
