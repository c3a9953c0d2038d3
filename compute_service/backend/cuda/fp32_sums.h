// Computes a segment's sums in FP32, as the `Sums` type of the kernel in segments.h. Each lane
// accumulates one output.

#pragma once

#include "compute_service/backend/cuda/decode.h"
#include "compute_service/backend/cuda/segments.h"

namespace lockstep::compute::cuda {

// How many chunks a lane loads before it uses the first. In MXFP4 that is a whole segment.
inline constexpr int kLoadCount = 8;
static_assert(kLoadCount == kSegmentBlockCount);

// Takes kCount weights into each row's chain. `inputs` is [row, row_stride], in shared memory.
template <int kRows, int kCount>
__device__ __forceinline__ void ExtendChains(const float* inputs, int row_stride,
                                             const float* weights, float* chains) {
#pragma unroll
  for (int i = 0; i < kCount; i += 4) {
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float4 x = *reinterpret_cast<const float4*>(inputs + row * row_stride + i);
      chains[row] = std::fma(x.x, weights[i], chains[row]);
      chains[row] = std::fma(x.y, weights[i + 1], chains[row]);
      chains[row] = std::fma(x.z, weights[i + 2], chains[row]);
      chains[row] = std::fma(x.w, weights[i + 3], chains[row]);
    }
  }
}

template <NumberType kType, int kRows, int kBlocks = 1, Layout kLayout = Layout::kLanes>
struct Fp32Sums {
  static constexpr bool kIsMxfp4 = kType == NumberType::kMxfp4;
  static constexpr int kRowCount = kRows;
  static constexpr int kMaxWarpCount = kRows == 1 && kBlocks == 1 ? 16 : 12;
  static constexpr int kBlockCount = kBlocks;
  static constexpr int kChunkSize = PackedMatrix::ChunkSize(kType);
  static constexpr int kPieceSize = kLoadCount * kChunkSize;
  static constexpr int kAreaCount = kRows * kPieceSize;
  static_assert(kPieceSize >= kPanelWidth);

  // Copies a piece of the inputs to `area`, [row, input], where all lanes read them.
  __device__ static void Stage(const Product& product, const SegmentTask& task, int begin,
                               float* area) {
    const RowGroup& rows = task.rows;
    float values[kRows][kPieceSize / kLaneCount];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float* source = product.InputOf(rows.first_row + std::min(row, rows.row_count - 1));
#pragma unroll
      for (int i = 0; i < kPieceSize / kLaneCount; ++i) {
        const int column = begin + i * kLaneCount + task.lane;
        values[row][i] = column < product.input.column_count ? source[column] : kNothing;
      }
    }
#pragma unroll
    for (int i = 0; i < kAreaCount / kLaneCount; ++i) {
      area[i * kLaneCount + task.lane] =
          values[i / (kPieceSize / kLaneCount)][i % (kPieceSize / kLaneCount)];
    }
  }

  __device__ static void Extend(const uint4& chunk, const float* inputs, float* chains) {
    float weights[kChunkSize];
    WidenChunk<kType>(chunk, weights);
    ExtendChains<kRows, kChunkSize>(inputs, kPieceSize, weights, chains);
  }

  __device__ __forceinline__ static void Write(const Product& product, SegmentTask task,
                                               float* area) {
    const PackedMatrix& matrix = product.matrix;
    const uint4* panel = matrix.Panel(task.rows.owner, task.panel);
    uint2 scales = {};
    if constexpr (kIsMxfp4) {
      scales = reinterpret_cast<const uint2*>(
          matrix.Scales(task.rows.owner, task.panel, task.segment))[task.lane];
    }
    float sums[kRows] = {};
    const int end = std::min(matrix.input_count, (task.segment + 1) * kSegmentSize);
#pragma unroll 1
    for (int begin = task.segment * kSegmentSize; begin < end; begin += kPieceSize) {
      uint4 chunks[kLoadCount];
      LoadChunks<kLayout>(matrix, panel, begin / kChunkSize, task.lane, chunks);
      Stage(product, task, begin, area);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kLoadCount; ++i) {
        if constexpr (kIsMxfp4) {
          if (begin + i * kChunkSize >= end) break;
          float chains[kRows] = {};
          Extend(chunks[i], area + i * kChunkSize, chains);
          const float scale = WidenScale((i < 4 ? scales.x : scales.y) >> i % 4 * 8);
#pragma unroll
          for (int row = 0; row < kRows; ++row) sums[row] = std::fma(chains[row], scale, sums[row]);
        } else {
          Extend(chunks[i], area + i * kChunkSize, sums);
        }
      }
      __syncwarp();
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) area[row * kPanelWidth + task.lane] = sums[row];
  }
};

}  // namespace lockstep::compute::cuda
