// exp, log, sin and cos from IEEE add, multiply, FMA and divide alone. A C library's versions
// differ in the last bit from one release and processor to the next; these do not.

#pragma once

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>
#include <limits>
#include <numbers>

#include "compute_service/numerics/shared.h"

namespace lockstep::compute {

inline constexpr float kInfinity = std::numeric_limits<float>::infinity();

// The constants of Exp, for kernels that repeat it on vectors.
namespace exp_constants {
inline constexpr float kLowest = -87;  // Between these, the result is a normal number.
inline constexpr float kHighest = 88;
inline constexpr float kLog2E = 0x1.715476p0f;
inline constexpr float kLn2High = 0x1.62e430p-1f;
inline constexpr float kLn2Low = -0x1.05c610p-29f;
// Adding this rounds to an integer, and leaves that plus the exponent's bias in the low bits.
inline constexpr float kRounder = 0x1.8p23f + 127;
// Taylor's series, from the seventh power down.
inline constexpr std::array<float, 8> kSeries = {1.f / 5040, 1.f / 720, 1.f / 120, 1.f / 24,
                                                 1.f / 6,    1.f / 2,   1,         1};
}  // namespace exp_constants

// e^x within one unit in the last place; 0 below -87 and infinity above 88.
LOCKSTEP_SHARED inline float Exp(float x) {
  namespace c = exp_constants;
  if (x < c::kLowest) return 0;
  if (x > c::kHighest) return kInfinity;
  const float rounded = std::fma(x, c::kLog2E, c::kRounder);
  const float minus_n = c::kRounder - rounded;
  const float r = std::fma(minus_n, c::kLn2Low, std::fma(minus_n, c::kLn2High, x));
  constexpr auto kSeries = c::kSeries;  // A local copy, since a GPU cannot read the host's array.
  float series = kSeries[0];
  for (size_t i = 1; i < kSeries.size(); ++i) series = std::fma(series, r, kSeries[i]);
  return series * std::bit_cast<float>(std::bit_cast<uint32_t>(rounded) << 23);
}

// With x = m 2^e and m near 1, ln m = 2 atanh(s) for s = (m - 1) / (m + 1).
template <typename T>
LOCKSTEP_SHARED T LogBySeries(T x, int last_power) {
  int exponent = 0;
  T mantissa = std::frexp(x, &exponent);
  if (mantissa < std::numbers::sqrt2_v<T> / 2) {
    mantissa *= 2;
    --exponent;
  }
  const T s = (mantissa - 1) / (mantissa + 1);
  T series = 0;
  for (int power = last_power; power >= 1; power -= 2) {
    series = std::fma(series, s * s, T{2} / static_cast<T>(power));
  }
  return std::fma(static_cast<T>(exponent), std::numbers::ln2_v<T>, series * s);
}

// ln x for a positive normal x, within three units in the last place.
LOCKSTEP_SHARED inline float Log(float x) { return LogBySeries(x, 9); }

// The doubles serve the rope table, which is built on the host and then rounded to FP32.
double ExpOfDouble(double x);  // For |x| < 700.
double LogOfDouble(double x);  // For a positive x.

struct SineAndCosine {
  double sine;
  double cosine;
};
SineAndCosine SinCos(double radians);  // For |radians| < 2^31.

}  // namespace lockstep::compute
