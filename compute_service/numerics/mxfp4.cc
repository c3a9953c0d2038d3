#include "compute_service/numerics/mxfp4.h"

#include <algorithm>
#include <cmath>

#include "compute_service/numerics/formats.h"

namespace lockstep::compute {
namespace {

struct QuantizedBlock {
  std::array<uint8_t, kMxfp4BlockSize> codes;
  float squared_error = 0;  // In units of the scale.
};

QuantizedBlock RoundToCodes(std::span<const float, kMxfp4BlockSize> values, int scale) {
  const float inverse = WidenScale(254 - scale);
  QuantizedBlock candidate;
  for (int i = 0; i < kMxfp4BlockSize; ++i) {
    const float size = std::abs(values[i] * inverse);
    // Codes lie a half apart up to 2, one apart up to 4, and then two.
    const auto code =
        static_cast<int>(std::min(std::min(RoundToEven(2 * size), RoundToEven(size) + 2),
                                  std::min(RoundToEven(size / 2) + 4, 7.f)));
    const float error = size - WidenCode(code);
    candidate.squared_error += error * error;
    candidate.codes[i] = code | std::bit_cast<uint32_t>(values[i]) >> 31 << 3;
  }
  return candidate;
}

}  // namespace

uint8_t QuantizeToMxfp4(std::span<const float, kMxfp4BlockSize> values,
                        std::span<uint8_t, kMxfp4BlockSizeBytes> codes) {
  constexpr int kScaleOfOne = 127;
  // With any larger scale, 4 times the scale would overflow FP32.
  constexpr int kLargestScale = 252;
  const float largest = LargestMagnitude(values);
  const auto exponent = static_cast<int>(std::bit_cast<uint32_t>(largest) >> 23);
  // Zeros would do with any scale, but a subnormal one slows many processors down.
  int scale = largest == 0 ? kScaleOfOne : std::max(exponent - 2, 0);
  QuantizedBlock best = RoundToCodes(values, scale);
  if (scale < kLargestScale) {
    const QuantizedBlock coarser = RoundToCodes(values, scale + 1);
    if (4 * coarser.squared_error < best.squared_error) {
      best = coarser;
      ++scale;
    }
  }
  for (int i = 0; i < kMxfp4BlockSizeBytes; ++i) {
    codes[i] = best.codes[2 * i] | best.codes[2 * i + 1] << 4;
  }
  return scale;
}

}  // namespace lockstep::compute
