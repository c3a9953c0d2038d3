// Linear layers on the tensor cores for many rows. A block takes a tile of rows and outputs through
// all inputs, 64 at a time. Each such stage is copied into a ring in shared memory while earlier
// ones are multiplied. Weights and inputs already lie in the order of the lanes' fragments, so
// every copy and every load is 512 bytes in a row for a warp, and meets no bank conflict.
//
// A warp holds two sums for each of its outputs: the chain of the current segment, and the total
// of the earlier ones. That is what limits the size of its tile.
//
// With group-quantized weights, the ring holds only the codes. A warp reads its panel's scales from
// global memory at the start of each segment, into a table of its own after the ring.

#include <vector>

#include "compute_service/backend/cuda/grouped_fragments.h"
#include "compute_service/backend/cuda/tiles.h"

namespace lockstep::compute::cuda {
namespace {

template <typename Format, int kWarpPanelCount, int kWarpTileCount, int kAcrossCount,
          int kDownCount, int kStageCount>
class Tile {
 public:
  static constexpr int kThreadCount = kAcrossCount * kDownCount * kLaneCount;
  static constexpr int kPanelCount = kAcrossCount * kWarpPanelCount;
  static constexpr int kWarpRowCount = kWarpTileCount * kTileRowCount;
  static constexpr int kRowCount = kDownCount * kWarpRowCount;

  // A stage in shared memory, in chunks: [panel, block, chunk, lane], then the panels' scales,
  // then the inputs.
  static constexpr int kBlockChunkCount = Format::kChunkCount * kLaneCount;
  static constexpr int kPanelChunkCount = kStageBlockCount * kBlockChunkCount;
  static constexpr int kScaleCount = Format::kHasScales ? kScaleChunkCount / kSegmentStageCount : 0;
  static constexpr int kFirstScale = kPanelCount * kPanelChunkCount;
  static constexpr int kFirstInput = kFirstScale + RoundUp(kPanelCount * kScaleCount, 8);
  static constexpr int kInputChunkCount = kRowCount * kRowChunkCount;  // Of one block.
  static constexpr int kStageChunkCount = kFirstInput + kStageBlockCount * kInputChunkCount;
  static constexpr size_t kSharedBytes = sizeof(uint4) * kStageCount * kStageChunkCount +
                                         sizeof(float) * 2 * kPanelCount * Format::kTableCount;

  __device__ __forceinline__ Tile(const Product& product, TilePlace place)
      : product_(product),
        has_work_(FirstOwnRow() < place.rows.row_count &&
                  place.first_panel + FirstOwnPanel() < product.matrix.panel_count) {
    const auto [rows, first_panel] = place;
    const PackedMatrix& matrix = product.matrix;
    const int panel = std::min(first_panel + Warp() % kPanelCount, matrix.panel_count - 1);
    weights_ = matrix.Panel(rows.owner, panel) + (Format::kIsGrouped ? 0 : CopiedChunk());
    next_scales_ = matrix.Scales(rows.owner, panel, 0) + CopiedChunk();
    next_inputs_ = product.narrow_input + rows.first_row * kRowChunkCount + Thread();
  }

  __device__ __forceinline__ void Run(const Tiles& tiles) {
    const int stage_count = product_.matrix.chunk_count / (kStageBlockCount * Format::kChunkCount);
    uint4* const ring = SharedMemory<uint4>();
#pragma unroll
    for (int i = 0; i < kStageCount - 1; ++i) {
      if (i < stage_count) Copy(i, ring + i * kStageChunkCount);
      CommitCopies();
    }
    ForEachSum([](float& total, float& sum) { total = sum = kNothing; });
    AwaitCopies<kStageCount - 2>();
    __syncthreads();

    // The barrier stands between a stage's two blocks, where a warp already holds its next weights.
    // Past it, the next stage has arrived, and nobody reads the previous one any more.
    uint4* previous = ring + (kStageCount - 1) * kStageChunkCount;
    uint4* current = ring;
    Stored first = Load(current, 0);
#pragma unroll 1
    for (int stage = 0; stage < stage_count; ++stage) {
      const Stored second = Load(current, 1);
      if (has_work_ && stage % kSegmentStageCount == 0) {
        if constexpr (Format::kIsGrouped) FillTable(stage / kSegmentStageCount);
        Extend<true>(first, current, stage, 0);
      } else if (has_work_) {
        Extend<false>(first, current, stage, 0);
      }
      AwaitCopies<kStageCount - 3>();
      __syncthreads();
      if (stage + kStageCount - 1 < stage_count) Copy(stage + kStageCount - 1, previous);
      CommitCopies();
      previous = current;
      current = current == ring + (kStageCount - 1) * kStageChunkCount ? ring
                                                                       : current + kStageChunkCount;
      first = Load(current, 0);
      if (has_work_) Extend<false>(second, previous, stage, 1);
    }
    if (!has_work_) return;
    ForEachSum([](float& total, float& sum) { total += sum; });
    WriteOutputs(tiles.Find(kPanelCount));
  }

 private:
  // The warps that copy one panel.
  static constexpr int kCopierCount = kDownCount / kWarpPanelCount;
  static_assert(kDownCount % kWarpPanelCount == 0 && kStageCount >= 3);
  static_assert(!Format::kIsGrouped || (kDownCount == 1 && kWarpPanelCount == 1));
  static_assert(kPanelChunkCount % (kCopierCount * kLaneCount) == 0);

  struct Stored {
    StoredBlock<Format::kChunkCount> panels[kWarpPanelCount];
  };

  __device__ static int FirstOwnPanel() { return Warp() % kAcrossCount * kWarpPanelCount; }
  __device__ static int FirstOwnRow() { return Warp() / kAcrossCount * kWarpRowCount; }
  __device__ static int CopiedChunk() { return Warp() / kPanelCount * kLaneCount + Lane(); }

  template <typename Visit>
  __device__ __forceinline__ void ForEachSum(Visit visit) {
#pragma unroll
    for (int i = 0; i < kWarpPanelCount * kWarpTileCount * 8; ++i) {
      visit(totals_[i / 8].values[i % 8 / 4][i % 4], sums_[i / 8].values[i % 8 / 4][i % 4]);
    }
  }

  // Each warp has two, so that no lane can still be reading the one that is filled.
  __device__ static float* TableOf(int segment) {
    return reinterpret_cast<float*>(SharedMemory<uint4>() + kStageCount * kStageChunkCount) +
           (2 * Warp() + segment % 2) * Format::kTableCount;
  }

  __device__ __forceinline__ void FillTable(int segment) const {
    const PackedMatrix& matrix = product_.matrix;
    Format::FillTable(matrix, weights_, segment, Lane(), TableOf(segment));
    if (segment + 1 < matrix.segment_count && Lane() < matrix.groups.codes_word) {
      Prefetch(matrix.SegmentIn(weights_, segment + 1) + Lane() * kWordChunkCount);
    }
    __syncwarp();
  }

  // Starts this thread's share of the next stage, which is number `index`.
  __device__ __forceinline__ void Copy(int index, uint4* stage) {
    const PackedMatrix& matrix = product_.matrix;
    const int panel = Warp() % kPanelCount;
#pragma unroll
    for (int i = 0; i < kPanelChunkCount; i += kCopierCount * kLaneCount) {
      uint4* own = stage + panel * kPanelChunkCount;
      if constexpr (Format::kIsGrouped) {
        const int block = index * kStageBlockCount + i / kBlockChunkCount;
        const int chunk = i % kBlockChunkCount + Lane();
        if (chunk < matrix.groups.block_word_count * kWordChunkCount &&
            block * kBlockSize < matrix.input_count) {
          CopyAsync(own + i / kBlockChunkCount * kBlockChunkCount + Format::Swizzled(chunk),
                    matrix.CodesIn(weights_, block) + chunk);
        }
      } else {
        CopyAsync(own + CopiedChunk() + i, weights_ + i);
      }
    }
    if (!Format::kIsGrouped) weights_ += kPanelChunkCount;
    if (CopiedChunk() < kScaleCount) {
      CopyAsync(stage + kFirstScale + panel * kScaleCount + CopiedChunk(), next_scales_);
    }
    next_scales_ += kScaleCount;
#pragma unroll
    for (int block = 0; block < kStageBlockCount; ++block) {
#pragma unroll
      for (int i = 0; i < kInputChunkCount; i += kThreadCount) {
        if (i + kThreadCount > kInputChunkCount && i + Thread() >= kInputChunkCount) break;
        CopyAsync(stage + kFirstInput + block * kInputChunkCount + Thread() + i, next_inputs_ + i);
      }
      next_inputs_ += product_.output.row_count * kRowChunkCount;
    }
  }

  __device__ __forceinline__ Stored Load(const uint4* stage, int block) const {
    Stored stored;
#pragma unroll
    for (int i = 0; i < kWarpPanelCount; ++i) {
      const int panel = FirstOwnPanel() + i;
      const uint4* own = stage + panel * kPanelChunkCount + block * kBlockChunkCount;
      if constexpr (Format::kIsGrouped) {
        stored.panels[i] = Format::LoadBlock(product_.matrix, Lane(), [&](int chunk) {
          return LoadShared(own + Format::Swizzled(chunk));
        });
      } else {
#pragma unroll
        for (int chunk = 0; chunk < Format::kChunkCount; ++chunk) {
          stored.panels[i].chunks[chunk] = LoadShared(own + chunk * kLaneCount + Lane());
        }
      }
      if (Format::kHasScales) {
        const auto* scales =
            reinterpret_cast<const uint32_t*>(stage + kFirstScale + panel * kScaleCount);
        stored.panels[i].scales = LoadShared(scales + block * kPanelWidth / 4 + Lane() / 4);
      }
    }
    return stored;
  }

  // A segment's first block ends the previous segment, between its own `mma` instructions.
  template <bool kStartsSegment>
  __device__ __forceinline__ void Extend(const Stored& stored, const uint4* stage, int index,
                                         int block) {
    const BlockContext context = {product_.matrix, TableOf(index / kSegmentStageCount),
                                  index % kSegmentStageCount * kStageBlockCount + block};
    typename Format::Weights weights[kWarpPanelCount];
#pragma unroll
    for (int i = 0; i < kWarpPanelCount; ++i)
      weights[i] = Format::Decode(stored.panels[i], context);
    const uint4* inputs =
        stage + kFirstInput + block * kInputChunkCount + FirstOwnRow() * kRowChunkCount;
#pragma unroll
    for (int tile = 0; tile < kWarpTileCount; ++tile) {
      const TileInput input =
          LoadTile<Format>(inputs + tile * kLaneCount, Lane(),
                           [](const auto* address) { return LoadShared(address); });
#pragma unroll
      for (int i = 0; i < kWarpPanelCount; ++i) {
        TileSums& sums = sums_[i * kWarpTileCount + tile];
        if (kStartsSegment) {
#pragma unroll
          for (int j = 0; j < 8; ++j) {
            totals_[i * kWarpTileCount + tile].values[j / 4][j % 4] += sums.values[j / 4][j % 4];
          }
          sums = {};
        }
        Format::Extend(weights[i], input, sums);
      }
    }
  }

  __device__ __forceinline__ void WriteOutputs(TilePlace place) {
    const auto [rows, first_panel] = place;
    constexpr int kOwnRowCount = 2 * kWarpTileCount;
    constexpr int kTogetherCount = 8;  // Rows whose residuals are loaded at once.
    const auto offset_of = [](int i) { return i / 2 * kTileRowCount + i % 2; };
#pragma unroll
    for (int panel = 0; panel < kWarpPanelCount; ++panel) {
      const FourSlots slots(product_, rows.owner,
                            (first_panel + FirstOwnPanel() + panel) * kPanelWidth + Lane() / 4 * 4);
#pragma unroll
      for (int first = 0; first < kOwnRowCount; first += kTogetherCount) {
        const int row_count = rows.row_count - FirstOwnRow() - Afresh(Lane()) % 4 * 2;
        const int first_row = rows.first_row + rows.row_count - row_count;
        float values[kTogetherCount][4];
#pragma unroll
        for (int i = first; i < std::min(first + kTogetherCount, +kOwnRowCount); ++i) {
#pragma unroll
          for (int slot = 0; slot < 4; ++slot) {
            values[i - first][slot] = totals_[panel * kWarpTileCount + i / 2].Of(slot, i % 2);
          }
          slots.Complete(first_row + std::min(offset_of(i), row_count - 1), values[i - first]);
        }
#pragma unroll
        for (int i = first; i < std::min(first + kTogetherCount, +kOwnRowCount); ++i) {
          if (offset_of(i) >= row_count) continue;
          slots.Write(Precision::kFp32, first_row + offset_of(i), values[i - first]);
        }
      }
    }
  }

  const Product& product_;
  const bool has_work_;
  const uint4* weights_;  // The next to be copied or, if they are group-quantized, the panel.
  const uint4* next_scales_;
  const uint4* next_inputs_;
  TileSums totals_[kWarpPanelCount * kWarpTileCount];  // [panel, tile]
  TileSums sums_[kWarpPanelCount * kWarpTileCount];
};

template <typename Tile, int kBlockCount>
__global__ void __launch_bounds__(Tile::kThreadCount, kBlockCount) TilesKernel(Tiles tiles) {
  AwaitEarlierKernels();
  const TilePlace place = tiles.Find(Tile::kPanelCount);
  if (place.rows.row_count > 0) Tile(tiles.product, place).Run(tiles);
}

// kBlockCount blocks share a multiprocessor's registers.
template <typename Tile, int kBlockCount>
constexpr ProductKernel KernelOf(const char* name) {
  const auto launch = [](Queue& queue, const Product& product) {
    NarrowToFragments(queue, product);
    const Tiles tiles(product, Tile::kRowCount, Tile::kPanelCount);
    queue.Launch("Linear", TilesKernel<Tile, kBlockCount>,
                 {tiles.count(), Tile::kThreadCount, Tile::kSharedBytes}, tiles);
  };
  return {name, launch, Tile::kSharedBytes};
}

// A name gives the rows and the outputs of a block. The numbers are a warp's panels and tiles of
// rows, the warps across and down, and the stages.
template <typename Format>
std::span<const ProductKernel> KernelsOf() {
  static const std::vector<ProductKernel> kernels = [] {
    std::vector<ProductKernel> all;
    // Two groups with offsets in each block leave too few registers for the sums of 64 rows.
    if constexpr (std::is_same_v<Format, GroupedInt8Format<16, Shift::kOffset>>) {
      all.push_back(KernelOf<Tile<Format, 1, 4, 4, 1, 4>, 2>("tiles-32x128"));
    } else {
      all.push_back(KernelOf<Tile<Format, 1, 8, 4, 1, 4>, 2>("tiles-64x128"));
    }
    if constexpr (!Format::kIsGrouped) {
      constexpr int kDeep = Format::kHasScales ? 8 : 4;
      all.push_back(KernelOf<Tile<Format, 1, 2, 4, 1, kDeep>, 4>("tiles-16x128"));
      all.push_back(KernelOf<Tile<Format, 1, 4, 4, 1, kDeep>, 3>("tiles-32x128"));
    }
    if constexpr (std::is_same_v<Format, Bf16Format>) {
      all.push_back(KernelOf<Tile<Format, 1, 2, 2, 4, 8>, 1>("tiles-64x64"));
      all.push_back(KernelOf<Tile<Format, 2, 4, 2, 4, 5>, 1>("tiles-128x128"));
    }
    if constexpr (!Format::kHasInputScales) {
      all.push_back(KernelOf<Tile<Format, 1, 8, 8, 1, 5>, 1>("tiles-64x256"));
    }
    if constexpr (std::is_same_v<Format, WidenedMxfp4Format>) {
      all.push_back(KernelOf<Tile<Format, 1, 10, 4, 1, 5>, 2>("tiles-80x128"));
      all.push_back(KernelOf<Tile<Format, 1, 10, 8, 1, 5>, 1>("tiles-80x256"));
    }
    return all;
  }();
  return kernels;
}

}  // namespace

std::span<const ProductKernel> FragmentTileKernels(Precision precision,
                                                   const PackedMatrix& matrix) {
  return VisitFormat(precision, matrix, [](auto format) { return KernelsOf<decltype(format)>(); });
}

}  // namespace lockstep::compute::cuda
