// The GPU's layouts of a matrix. An output's weights are cut into chunks of 16 bytes, the last one
// padded with zeros, and outputs are grouped in panels of 32, the last one padded likewise.

#pragma once

#include "common/base/rounding.h"
#include "compute_service/backend/cuda/queue.h"
#include "compute_service/backend/tensor.h"
#include "compute_service/numerics/operations.h"

namespace lockstep::compute::cuda {

inline constexpr int kPanelWidth = kLaneCount;
inline constexpr int kSegmentBlockCount = kSegmentSize / kMxfp4BlockSize;
// What the scales of one segment of an MXFP4 panel take.
inline constexpr int kScaleChunkCount = kPanelWidth * kSegmentBlockCount / sizeof(uint4);

enum class Layout {
  // A panel is [chunk, output]: a lane follows one output's chain, and a warp loads 512 bytes in a
  // row. In MXFP4 a chunk is a block, and the scales follow the codes as [segment, output, block].
  kLanes,
  // MXFP4 for the tensor cores. A block's words are [output % 8, word, output / 8], so that a lane
  // loads its fragments of two products at once. The scales are [segment, output % 8, block,
  // output / 8].
  kFragments,
  // [output, chunk], for cuBLASLt.
  kRows,
};

struct PackedMatrix : Matrix {
  PackedMatrix(const Matrix& matrix, Precision precision)
      : Matrix(matrix),
        layout(LayoutOf(matrix, precision)),
        chunk_count(CeilDivide(input_count, ChunkSize(type))),
        segment_count(CeilDivide(input_count, kSegmentSize)),
        panel_count(CeilDivide(output_count, kPanelWidth)),
        panel_stride(size_t{kPanelWidth} * chunk_count +
                     (type == NumberType::kMxfp4 ? kScaleChunkCount * segment_count : 0)) {}

  // The weights in a chunk.
  static constexpr int ChunkSize(NumberType type) {
    return type == NumberType::kMxfp4 ? kMxfp4BlockSize
                                      : static_cast<int>(sizeof(uint4) / SizeBytes(type));
  }

  // cuBLASLt has no MXFP4, and would need the experts' rows on the host.
  static Layout LayoutOf(const Matrix& matrix, Precision precision) {
    if (matrix.type == NumberType::kMxfp4) {
      return precision == Precision::kInt8 ? Layout::kFragments : Layout::kLanes;
    }
    const NumberType own = precision == Precision::kBf16 ? NumberType::kBf16 : NumberType::kFp16;
    const bool is_for_blas = Has16Bits(precision) && matrix.type == own && matrix.expert_count == 1;
    return is_for_blas ? Layout::kRows : Layout::kLanes;
  }

  size_t size_bytes() const { return sizeof(uint4) * panel_stride * panel_count * expert_count; }

  LOCKSTEP_SHARED uint4* Panel(int expert, int panel) const {
    return static_cast<uint4*>(data) + (size_t{1} * expert * panel_count + panel) * panel_stride;
  }
  LOCKSTEP_SHARED uint4* Scales(int expert, int panel, int segment) const {
    return Panel(expert, panel) + chunk_count * kPanelWidth + segment * kScaleChunkCount;
  }
  // Not in kFragments.
  LOCKSTEP_SHARED uint4* Chunk(int expert, int output, int chunk) const {
    const int slot = output % kPanelWidth;
    return Panel(expert, output / kPanelWidth) +
           (layout == Layout::kRows ? slot * chunk_count + chunk : chunk * kPanelWidth + slot);
  }

  Layout layout;
  int chunk_count;  // Of one output.
  int segment_count;
  int panel_count;      // Of one expert.
  size_t panel_stride;  // In chunks.
};

}  // namespace lockstep::compute::cuda
