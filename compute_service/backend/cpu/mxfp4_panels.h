// The CPU's layout of an MXFP4 matrix. A panel holds its segments in order. A segment holds its
// blocks' codes and then their scales, [block, output in the panel]. The bytes are those of the
// checkpoint, reordered to suit the kernel of the precision.

#pragma once

#include <algorithm>

#include "common/base/rounding.h"
#include "compute_service/backend/device.h"

namespace lockstep::compute {

inline constexpr int kSegmentBlockCount = kSegmentSize / kMxfp4BlockSize;

// From a panel's start to the segment that begins at `first_input`.
constexpr size_t Mxfp4SegmentOffset(int first_input, int panel_width) {
  return size_t{kMxfp4BlockSizeBytes + 1} * (first_input / kMxfp4BlockSize) * panel_width;
}

constexpr size_t Mxfp4PanelSizeBytes(int input_count, int panel_width) {
  return RoundUp(Mxfp4SegmentOffset(input_count, panel_width), 64);
}

// The offset of one byte of one output's block, within the panel's codes for that block.
constexpr int Mxfp4CodeOffset(Precision precision, int panel_width, int output, int byte) {
  // An output's lane holds four of its bytes.
  if (precision == Precision::kInt8) return (byte / 4 * panel_width + output) * 4 + byte % 4;
  // A vector holds two bytes of each output. The kernel widens the lower or the upper half of each
  // 128 bits, and gets a step of a BF16 panel.
  const int lane_count = panel_width / 2;
  const int slot = output % lane_count * 2 + output / lane_count;
  const int half = std::min(8, panel_width);
  return byte / 2 * 2 * panel_width + slot / half * 2 * half + byte % 2 * half + slot % half;
}

// A block of activations in the int8 precision, as its kernel reads them.
struct Int8Block {
  // Each group of 8 holds the even inputs and then the odd inputs, to match the low and high
  // nibbles of 4 weight bytes.
  std::array<int8_t, kMxfp4BlockSize> codes;
  // The kernel's weights are unsigned, because kCodeBias is added to the doubled codes. Each of its
  // two 16-bit sums starts at one of these offsets, which cancels that bias.
  std::array<int16_t, 2> offsets;
  float half_scale;
};
inline constexpr int kCodeBias = 12;

// `matrix` holds a single expert.
void WriteToMxfp4Panels(WeightRows rows, int first_output, const Matrix& matrix, int panel_width,
                        Precision precision);

}  // namespace lockstep::compute
