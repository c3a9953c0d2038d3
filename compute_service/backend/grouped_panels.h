// The layout of a group-quantized matrix (numerics/grouped_weights.h) on both devices. It keeps the
// file's fields at about the file's width, but in one order for all formats, so that one kernel
// reads them all.
//
// A panel of outputs is a series of 32-bit words for each output, stored as [word, output in the
// panel], so that a SIMD lane always sees the words of one output. Each segment of 256 inputs has:
//
//   1. The scales and then shifts of its blocks, as [number, output in the panel].
//   2. The steps of its groups' scales and then offsets, if the format has steps.
//   3. The codes, 32 inputs at a time. Only this part is shorter in a row's last segment.
//
// Steps and codes are packed as "quads": a quad is four neighbouring values, one in each byte of a
// word, which is what a dot-product instruction takes. Values of 6 bits are split into a plane of 4
// bits and one of 2 bits, and so on. Quads share the words of a plane: with 2 bits, a word holds
// four quads. So a shift and a mask for each plane restore a quad.
//
// Eight steps of 6 bits would end in half a word. Their plane of 2 bits is "folded" into 16 bits
// instead, which lie where a shift would: beside the one FP16 scale.

#pragma once

#include <algorithm>

#include "common/base/rounding.h"
#include "compute_service/backend/tensor.h"
#include "compute_service/numerics/grouped_weights.h"
#include "compute_service/numerics/operations.h"

namespace lockstep::compute {

inline constexpr int kQuadsPerBlock = kMaxGroupSize / 4;

// Where one plane of a quad lies, among `quad_count` quads whose values have `bit_count` bits.
struct QuadPlane {
  constexpr QuadPlane(int bit_count, int quad_count, int quad, int plane_bit_count)
      : low_bit_count(bit_count & -2 * plane_bit_count),
        word(quad_count * low_bit_count / 8 + quad * plane_bit_count / 8),
        shift(quad * plane_bit_count % 8),
        mask(0x01010101U * ((1U << plane_bit_count) - 1)) {}

  int low_bit_count;  // The wider planes come first, and hold a value's lower bits.
  int word;
  int shift;
  uint32_t mask;
};

// The upper two bits of a quad of steps, in their place, from their folded plane.
constexpr uint32_t UnfoldSteps(uint32_t half, int quad) {
  return ((half | half << 12) >> 2 * quad & 0x03030303) << 4;
}

// Positions within a segment, in words of one output.
struct GroupedLayout {
  constexpr explicit GroupedLayout(const WeightFormat& format)
      : scale_count(kSegmentSize / format.scale_span),
        group_count(kSegmentSize / format.coding.group_size),
        step_quad_count(group_count * format.coding.kind_count() / 4),
        has_folded_steps(step_quad_count * format.coding.step_bit_count % 8 != 0),
        steps_word(CeilDivide(
            scale_count * format.coding.kind_count() * format.coding.scale_size_bytes(), 4)),
        codes_word(steps_word + step_quad_count * format.coding.step_bit_count / 8),
        block_word_count(format.coding.code_bit_count),
        segment_word_count(codes_word + kSegmentSize / kMaxGroupSize * block_word_count) {}

  constexpr size_t PanelSizeBytes(int input_count, int panel_width) const {
    return sizeof(uint32_t) * panel_width *
           (CeilDivide(input_count, kSegmentSize) * codes_word +
            input_count / kMaxGroupSize * block_word_count);
  }

  // `input` counts from the segment's start.
  constexpr int CodesWordOf(int input) const {
    return codes_word + input / kMaxGroupSize * block_word_count;
  }

  int scale_count;
  int group_count;
  int step_quad_count;
  bool has_folded_steps;
  int steps_word;
  int codes_word;
  int block_word_count;  // For 32 codes.
  int segment_word_count;
};

// `matrix` holds a single expert.
void WriteToGroupedPanels(WeightRows rows, int first_output, const Matrix& matrix, int panel_width);

// Reads one output's weights as FP32.
void ReadFromGroupedPanels(const Matrix& matrix, int panel_width, int output, float* row);

}  // namespace lockstep::compute
