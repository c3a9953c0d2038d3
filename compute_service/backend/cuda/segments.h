// The frame of the linear kernels that read each weight once: a block takes one panel and a few
// rows, and each of its warps a segment. So a matrix of 2,880 inputs keeps a dozen warps loading
// for each 32 outputs, and the sums still meet in the order of the definition.

#pragma once

#include "compute_service/backend/cuda/kernels.h"
#include "compute_service/backend/cuda/warp.h"

namespace lockstep::compute::cuda {

// Chunks that a lane asks for before it uses the first. In MXFP4 that is a whole segment.
inline constexpr int kLoadCount = 8;
static_assert(kLoadCount == kSegmentBlockCount);

// Adding this changes nothing, not even the sign of a zero. Padding is made to yield it.
inline constexpr float kNothing = -0.f;

// Takes the bias and the residual.
__device__ inline void WriteOutput(const Product& product, int expert, int row, int output,
                                   float sum) {
  const int output_count = product.matrix.output_count;
  if (output >= output_count) return;
  float& value = product.output.row(row)[output];
  if (product.bias != nullptr) sum += product.bias[size_t{1} * expert * output_count + output];
  if (product.write == Write::kAdd) sum += value;
  value = RoundTo(product.precision, sum);
}

inline RowGroups GroupsOf(const Product& product, int size) {
  return {product.first_rows, product.matrix.expert_count, product.input.row_count, size};
}

// If the rows spread evenly.
inline int RowsPerExpert(const Product& product) {
  return CeilDivide(product.input.row_count, product.matrix.expert_count);
}

// A lane's next chunks of a panel. Those past its end are zeros.
template <Layout kLayout = Layout::kLanes>
__device__ void LoadChunks(const PackedMatrix& matrix, const uint4* panel, int first, int lane,
                           std::span<uint4> chunks) {
  constexpr bool kInRows = kLayout == Layout::kRows;
  constexpr int kStride = kInRows ? 1 : kPanelWidth;
  const uint4* own = panel + first * kStride + (kInRows ? lane * matrix.chunk_count : lane);
#pragma unroll
  for (int i = 0; i < static_cast<int>(chunks.size()); ++i) {
    chunks[i] = first + i < matrix.chunk_count ? LoadOnce(own + i * kStride) : uint4{};
  }
}

struct SegmentPlace {
  RowGroup rows;
  int panel;
  int segment;
  int lane;
};

// `Sums` has kRowCount; kMaxWarpCount, among which it shares out a multiprocessor's
// registers; kAreaCount, the floats of shared memory that a warp needs; and
// Write(product, place, area), by which a warp leaves its segment's sums there, [row, output].
template <typename Sums>
struct Segments {
  Product product;
  RowGroups groups;
  Sums sums;
};

template <typename Sums>
__global__ void __launch_bounds__(Sums::kMaxWarpCount* kLaneCount, 1)
    SegmentsKernel(Segments<Sums> work) {
  const PackedMatrix& matrix = work.product.matrix;
  // The groups of a panel are neighbours, so that all but one find it in the cache.
  int panel = static_cast<int>(blockIdx.x);
  const int group = TakeDigit(panel, work.groups.bound);
  if (work.groups.first_rows == nullptr) {
    constexpr int kLineChunkCount = kLoadCount * kPanelWidth / kLaneCount;
    const int first = Warp() * (kSegmentSize / PackedMatrix::ChunkSize(matrix.type));
    const int index = first * kPanelWidth + Lane() * kLineChunkCount;
    if (index < matrix.chunk_count * kPanelWidth) Prefetch(matrix.Panel(0, panel) + index);
  }
  AwaitEarlierKernels();
  const RowGroup rows = work.groups.Find(group);
  if (rows.row_count == 0) return;
  if (const float* bias = work.product.bias; bias != nullptr && Thread() == 0) {
    Prefetch(bias + size_t{1} * rows.owner * matrix.output_count + panel * kPanelWidth);
  }

  float* totals = SharedMemory<float>();  // [row, output]
  float* areas = totals + Sums::kRowCount * kPanelWidth;
  for (int first = 0;; first += WarpCount()) {
    const int count = std::min(WarpCount(), matrix.segment_count - first);
    const bool is_last = first + count == matrix.segment_count;
    if (Warp() < count) {
      work.sums.Write(work.product, {rows, panel, first + Warp(), Afresh(Lane())},
                      areas + Warp() * Sums::kAreaCount);
    }
    __syncthreads();
    for (int row = Warp(); row < rows.row_count; row += WarpCount()) {
      const int slot = row * kPanelWidth + Lane();
      float sum = first == 0 ? kNothing : totals[slot];
#pragma unroll 4
      for (int warp = 0; warp < count; ++warp) sum += areas[warp * Sums::kAreaCount + slot];
      totals[slot] = sum;
      if (is_last) {
        WriteOutput(work.product, rows.owner, rows.first_row + row, panel * kPanelWidth + Lane(),
                    sum);
      }
    }
    if (is_last) return;
    __syncthreads();
  }
}

template <typename Sums>
void MultiplyBySegments(Queue& queue, const Product& product, const Sums& sums = {}) {
  const RowGroups groups = GroupsOf(product, Sums::kRowCount);
  const int segment_count = product.matrix.segment_count;
  const int warp_count = CeilDivide(segment_count, CeilDivide(segment_count, Sums::kMaxWarpCount));
  constexpr auto kSharedBytes = [](int warps) {
    return sizeof(float) * (Sums::kRowCount * kPanelWidth + warps * Sums::kAreaCount);
  };
  static_assert(kSharedBytes(Sums::kMaxWarpCount) <= kMaxSharedBytes);
  queue.Launch("Linear", SegmentsKernel<Sums>,
               {int64_t{groups.bound} * product.matrix.panel_count, warp_count * kLaneCount,
                kSharedBytes(warp_count)},
               {product, groups, sums});
}

// linear_tiles.cu. Does nothing, and returns false, if the tiles would be too few or too empty.
bool MultiplyByTiles(Queue& queue, const Product& product);

}  // namespace lockstep::compute::cuda
