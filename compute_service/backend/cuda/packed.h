// The GPU's layouts of a weight matrix. Each output has a slot, and slots are grouped in panels of
// 32. An output's weights are split into chunks of 16 bytes. Panels and chunks are padded with
// zeros.
//
// A group-quantized matrix has one layout for every kernel: each output's words, as a panel of
// width 1 has them (grouped_panels.h), stored as [word, slot]. Its Layout only chooses the kernels.

#pragma once

#include <bit>

#include "common/base/rounding.h"
#include "compute_service/backend/cuda/queue.h"
#include "compute_service/backend/grouped_panels.h"
#include "compute_service/backend/tensor.h"
#include "compute_service/numerics/operations.h"

namespace lockstep::compute::cuda {

inline constexpr int kPanelWidth = kLaneCount;
// Inputs come in blocks, as in MXFP4. The tensor cores' tiles take two blocks at a time.
inline constexpr int kBlockSize = kMxfp4BlockSize;
inline constexpr int kStageBlockCount = 2;
inline constexpr int kSegmentBlockCount = kSegmentSize / kBlockSize;
// What the scales of one segment of an MXFP4 panel take.
inline constexpr int kScaleChunkCount = kPanelWidth * kSegmentBlockCount / sizeof(uint4);

enum class Layout {
  // A panel is [chunk, slot]: a lane follows one output's chain, and a warp loads 512 bytes in a
  // row. In MXFP4 a chunk is a block, and the scales follow the codes as [segment, slot, block].
  kLanes,
  // For the tensor cores: a lane loads its `mma` fragments as they lie. With g = lane / 4 and
  // m = lane % 4, it has slots 4g to 4g + 3, and of each block the inputs whose FragmentIndex is
  // 8m to 8m + 7. In BF16 a panel is [block, half of the block, pair of the slots, lane]. In MXFP4
  // it is [block, lane] with a word for each slot, and the scales follow as [block, slot].
  kFragments,
  // [slot, chunk], for cuBLASLt.
  kRows,
};

// Orders 32 numbers so that the eight that a lane gives to two `mma` steps are neighbours.
constexpr int FragmentIndex(int index) { return index % 8 / 2 * 8 + index / 8 * 2 + index % 2; }

// The chunks of one word of each slot.
inline constexpr int kWordChunkCount = kPanelWidth * sizeof(uint32_t) / sizeof(uint4);

struct PackedMatrix : Matrix {
  PackedMatrix(const Matrix& matrix, Precision precision)
      : Matrix(matrix),
        layout(LayoutOf(matrix, precision)),
        chunk_count(CeilDivide(
            RoundUp(input_count, layout == Layout::kFragments ? kStageBlockCount * kBlockSize : 1),
            ChunkSize(type))),
        segment_count(CeilDivide(input_count, kSegmentSize)),
        panel_count(CeilDivide(output_count, kPanelWidth)),
        coding(format().coding),
        groups(format()),
        levels(std::bit_cast<uint4>(coding.levels.value_or(GroupCoding::Levels()))),
        panel_stride(is_grouped() ? groups.PanelSizeBytes(input_count, kPanelWidth) / sizeof(uint4)
                                  : size_t{kPanelWidth} * chunk_count +
                                        size_t{1} * ScaleChunkCount(type) * segment_count) {}

  LOCKSTEP_SHARED bool is_grouped() const { return coding.code_bit_count > 0; }

  // The chunks of scales in one segment of a panel.
  static constexpr int ScaleChunkCount(NumberType type) {
    switch (type) {
      case NumberType::kMxfp4:
        return kScaleChunkCount;
      case NumberType::kBf16:
      case NumberType::kFp16:
      case NumberType::kFp32:
      case NumberType::kInt8:
      case LOCKSTEP_GROUPED_TYPES:
        break;
    }
    return 0;
  }

  // The weights in a chunk.
  static constexpr int ChunkSize(NumberType type) {
    switch (type) {
      case NumberType::kBf16:
      case NumberType::kFp16:
      case NumberType::kFp32:
      case NumberType::kInt8:
      case LOCKSTEP_GROUPED_TYPES:
        return static_cast<int>(sizeof(uint4) / SizeBytes(type));
      case NumberType::kMxfp4:
        return kBlockSize;
    }
    return 1;
  }

  // cuBLASLt has no quantized format, and would need the experts' rows on the host.
  static Layout LayoutOf(const Matrix& matrix, Precision precision) {
    if (SumsAsTensorCores(precision)) return Layout::kFragments;
    if (const WeightFormat format = matrix.format(); format.is_quantized()) {
      return precision == Precision::kInt8 && format.has_int8_products ? Layout::kFragments
                                                                       : Layout::kLanes;
    }
    const NumberType own = precision == Precision::kBf16 ? NumberType::kBf16 : NumberType::kFp16;
    const bool is_for_blas = Has16Bits(precision) && matrix.type == own && matrix.expert_count == 1;
    return is_for_blas ? Layout::kRows : Layout::kLanes;
  }

  size_t size_bytes() const { return sizeof(uint4) * panel_stride * panel_count * expert_count; }

  // In a gated matrix, each gate lies in an even slot and its factor in the next.
  LOCKSTEP_SHARED int SlotOf(int output) const {
    const int half = output_count / 2;
    return is_gated ? output % half * 2 + output / half : output;
  }
  LOCKSTEP_SHARED int OutputIn(int slot) const {
    return is_gated ? slot % 2 * (output_count / 2) + slot / 2 : slot;
  }

  LOCKSTEP_SHARED uint4* Panel(int expert, int panel) const {
    return static_cast<uint4*>(data) + (size_t{1} * expert * panel_count + panel) * panel_stride;
  }
  LOCKSTEP_SHARED uint4* Scales(int expert, int panel, int segment) const {
    return Panel(expert, panel) + chunk_count * kPanelWidth + segment * kScaleChunkCount;
  }
  // For a group-quantized matrix: the words of a segment, and those of a block's codes.
  LOCKSTEP_SHARED const uint4* SegmentIn(const uint4* panel, int segment) const {
    return panel + segment * groups.segment_word_count * kWordChunkCount;
  }
  LOCKSTEP_SHARED const uint4* CodesIn(const uint4* panel, int block) const {
    return panel + ((block / kSegmentBlockCount + 1) * groups.codes_word +
                    block * groups.block_word_count) *
                       kWordChunkCount;
  }
  // Not for Layout::kFragments.
  LOCKSTEP_SHARED uint4* Chunk(int expert, int slot, int chunk) const {
    const int within = slot % kPanelWidth;
    return Panel(expert, slot / kPanelWidth) +
           (layout == Layout::kRows ? within * chunk_count + chunk : chunk * kPanelWidth + within);
  }
  // Not in MXFP4.
  template <typename Weight>
  LOCKSTEP_SHARED Weight& Element(int expert, int slot, int input) const {
    constexpr int kChunkSize = sizeof(uint4) / sizeof(Weight);
    if (layout != Layout::kFragments) {
      return reinterpret_cast<Weight*>(Chunk(expert, slot, input / kChunkSize))[input % kChunkSize];
    }
    const int lane = slot % kPanelWidth / 4 * 4 + input % 8 / 2;
    uint4* chunk =
        Panel(expert, slot / kPanelWidth) + (input / 16 * 2 + slot % 4 / 2) * kLaneCount + lane;
    return reinterpret_cast<Weight*>(chunk)[input % 16 / 8 * 4 + slot % 2 * 2 + input % 2];
  }

  Layout layout;
  int chunk_count;  // The chunks of one output.
  int segment_count;
  int panel_count;  // The panels of one expert.
  // These three are for a group-quantized matrix.
  GroupCoding coding;
  GroupedLayout groups;
  uint4 levels;
  size_t panel_stride;  // In chunks.
};

}  // namespace lockstep::compute::cuda
