// The number formats of weights, activations and the KV cache. Weights widen to FP32 exactly.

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

// No checkpoint holds kInt8: those are the bare codes of the head's rough copy.
enum class NumberType { kBf16, kFp16, kFp32, kMxfp4, kInt8 };

// In int8, the activations that meet MXFP4 weights are rounded in blocks of 32. In kBf16 and kFp16,
// weights and each operation's results are rounded to 16 bits, and the order of a sum is not fixed.
// The last two are exact again: see tensor_cores.h.
enum class Precision { kFp32, kInt8, kBf16, kFp16, kBf16Hopper, kBf16Ampere };

constexpr bool Has16Bits(Precision precision) {
  return precision == Precision::kBf16 || precision == Precision::kFp16;
}

constexpr bool SumsAsTensorCores(Precision precision) {
  return precision == Precision::kBf16Hopper || precision == Precision::kBf16Ampere;
}

// Of weights that a checkpoint holds as `stored`.
constexpr NumberType TypeInMemory(Precision precision, NumberType stored) {
  const bool narrows = Has16Bits(precision) || SumsAsTensorCores(precision);
  if (!narrows || stored >= NumberType::kMxfp4) return stored;
  return precision == Precision::kFp16 ? NumberType::kFp16 : NumberType::kBf16;
}

enum class KvType { kFp32, kBf16, kInt8 };

struct Bf16 {
  uint16_t bits;
};

struct Fp16 {
  uint16_t bits;
};

// Of an element. MXFP4's are the bytes of its codes and scales.
constexpr size_t SizeBytes(NumberType type) {
  if (type == NumberType::kMxfp4 || type == NumberType::kInt8) return 1;
  return type == NumberType::kFp32 ? 4 : 2;
}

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

// Calls visit(T{}) with the C++ type of `type`, which is not MXFP4.
template <typename Visit>
auto VisitNumberType(NumberType type, Visit visit) {
  if (type == NumberType::kBf16) return visit(Bf16{});
  if (type == NumberType::kFp16) return visit(Fp16{});
  if (type == NumberType::kInt8) return visit(int8_t{});
  return visit(float{});
}

// Element `index` of an array of `type`, which need not be aligned.
inline float WidenAt(NumberType type, const void* elements, size_t index) {
  return VisitNumberType(type, [&](auto value) {
    std::memcpy(&value, static_cast<const char*>(elements) + index * sizeof value, sizeof value);
    return Widen(value);
  });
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

// What an operation's result becomes.
LOCKSTEP_SHARED inline float RoundTo(Precision precision, float value) {
  if (!Has16Bits(precision)) return value;
  return precision == Precision::kBf16 ? Widen(RoundToBf16(value)) : Widen(RoundToFp16(value));
}

// The bytes of an array of `type`, which is one of the three of floats.
inline std::string NarrowedTo(NumberType type, std::span<const float> values) {
  std::string bytes(values.size() * SizeBytes(type), '\0');
  for (size_t i = 0; i < values.size(); ++i) {
    auto bits = std::bit_cast<uint32_t>(values[i]);
    if (type == NumberType::kBf16) bits = RoundToBf16(values[i]).bits;
    if (type == NumberType::kFp16) bits = RoundToFp16(values[i]).bits;
    std::memcpy(&bytes[i * SizeBytes(type)], &bits, SizeBytes(type));
  }
  return bytes;
}

// NaN if any value is.
inline float LargestMagnitude(std::span<const float> values) {
  uint32_t bits = 0;
  for (const float value : values) bits = std::max(bits, std::bit_cast<uint32_t>(std::abs(value)));
  return std::bit_cast<float>(bits);
}

// Values in int8 share a scale, and each stands for code * scale.
LOCKSTEP_SHARED inline float Int8Scale(float largest_magnitude) { return largest_magnitude / 127; }

// Without, every code is 0: zeros stay zeros, and what is not finite comes back as NaN.
LOCKSTEP_SHARED inline bool HasInt8Codes(float scale) { return scale > 0 && std::isfinite(scale); }

LOCKSTEP_SHARED inline int8_t RoundToInt8(float value, float scale) {
  if (!HasInt8Codes(scale)) return 0;
  // A subnormal scale is coarse, so a quotient can pass 127.
  return static_cast<int8_t>(RoundToEven(std::clamp(value / scale, -127.f, 127.f)));
}

}  // namespace lockstep::compute
