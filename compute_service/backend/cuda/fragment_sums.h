// Computes a segment's sums on the tensor cores, as the `Sums` type of the kernel in segments.h.

#pragma once

#include "compute_service/backend/cuda/grouped_fragments.h"
#include "compute_service/backend/cuda/segments.h"

namespace lockstep::compute::cuda {

// Narrowing converts FP32 inputs to BF16 or int8. With one or two rows, it costs less for each warp
// to narrow its own inputs than to launch a kernel for that.
enum class Narrowing { kBeforehand, kInWarp };

template <typename Format, int kTiles, Narrowing kNarrowing, int kBlocks>
struct FragmentSums {
  static constexpr bool kNarrows = kNarrowing == Narrowing::kInWarp;
  static constexpr int kRowCount = kTiles * kTileRowCount;
  static constexpr int kMaxWarpCount = Format::kIsGrouped ? 8 : 12;
  static constexpr int kBlockCount = kBlocks;
  // A table of scales follows the inputs or the sums.
  static constexpr int kTableOffset =
      kRowCount * (kNarrows ? kSegmentBlockCount * kRowChunkCount * 4 : kPanelWidth);
  static constexpr int kAreaCount = kTableOffset + Format::kTableCount;
  // How many blocks of weights a lane loads before it uses the first: as many as its registers
  // allow.
  static constexpr int kPieceBlockCount = [] {
    if (Format::kIsGrouped) return 4;
    if (!Format::kHasScales) return kBlocks > 1 || kTiles > 2 ? 2 : 4;
    if (Format::kHasInputScales) return kBlocks > 1 ? 2 : kTiles > 2 ? 4 : 8;
    return kNarrows && kBlocks > 1 && kArchitecture < 90 ? 4 : 8;
  }();

  using Stored = StoredBlock<Format::kChunkCount>;

  __device__ __forceinline__ static void LoadPiece(const PackedMatrix& matrix, SegmentTask task,
                                                   int first_block, Stored* piece) {
    const uint4* panel = matrix.Panel(task.rows.owner, task.panel);
    const auto* scales =
        reinterpret_cast<const uint32_t*>(matrix.Scales(task.rows.owner, task.panel, 0));
#pragma unroll
    for (int i = 0; i < kPieceBlockCount; ++i) {
      if constexpr (Format::kIsGrouped) {
        // Past the end, any codes will do.
        const uint4* codes =
            matrix.CodesIn(panel, std::min(first_block + i, matrix.input_count / kBlockSize - 1));
        piece[i] = Format::LoadBlock(matrix, task.lane,
                                     [&](int chunk) { return LoadOnce(codes + chunk); });
      } else {
        LoadChunks(matrix, panel, (first_block + i) * Format::kChunkCount, task.lane,
                   piece[i].chunks);
      }
      if (Format::kHasScales) {
        piece[i].scales = scales[(first_block + i) * kPanelWidth / 4 + task.lane / 4];
      }
    }
  }

  __device__ __forceinline__ static void Write(const Product& product, SegmentTask task,
                                               float* area) {
    const int begin = task.segment * kSegmentBlockCount;
    const int end =
        std::min(begin + kSegmentBlockCount, CeilDivide(product.matrix.input_count, kBlockSize));
    const size_t block_stride =
        size_t{kRowChunkCount} * (kNarrows ? kRowCount : product.output.row_count);
    uint4* inputs = kNarrows ? reinterpret_cast<uint4*>(area)
                             : product.narrow_input + begin * block_stride +
                                   task.rows.first_row * kRowChunkCount;
    TileSums sums[kTiles] = {};
#pragma unroll 1
    for (int first = begin; first < end; first += kPieceBlockCount) {
      Stored piece[kPieceBlockCount];
      LoadPiece(product.matrix, task, first, piece);
      if ((kNarrows || Format::kIsGrouped) && first == begin) {
        if constexpr (Format::kIsGrouped) {
          Format::FillTable(product.matrix, product.matrix.Panel(task.rows.owner, task.panel),
                            task.segment, Afresh(task.lane), area + kTableOffset);
        }
#pragma unroll 1
        for (int row = 0; kNarrows && row < task.rows.row_count; ++row) {
          NarrowSegment<Format>(product, task.rows.first_row + row, Afresh(task.segment),
                                inputs + row * kRowChunkCount, block_stride);
        }
        __syncwarp();
      }
      // Blocks past the end have zeros for inputs, and change no sum.
#pragma unroll
      for (int i = 0; i < kPieceBlockCount; ++i) {
        const typename Format::Weights weights =
            Format::Decode(piece[i], {product.matrix, area + kTableOffset, first - begin + i});
        const uint4* block = inputs + (first - begin + i) * block_stride;
#pragma unroll
        for (int tile = 0; tile < kTiles; ++tile) {
          Format::Extend(weights,
                         LoadTile<Format>(block + tile * kLaneCount, task.lane,
                                          [](const auto* address) { return *address; }),
                         sums[tile]);
        }
      }
    }
    // The last `mma` has waited for every lane, so the inputs in `area` are no longer needed.
#pragma unroll
    for (int i = 0; i < 2 * kTiles; ++i) {
      TileSums& own = sums[i / 2];
      const int row = i / 2 * kTileRowCount + task.lane % 4 * 2 + i % 2;
      reinterpret_cast<float4*>(area + row * kPanelWidth)[task.lane / 4] = {
          own.Of(0, i % 2), own.Of(1, i % 2), own.Of(2, i % 2), own.Of(3, i % 2)};
    }
  }
};

}  // namespace lockstep::compute::cuda
