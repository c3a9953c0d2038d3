// The skeleton of the linear kernels that read each weight once. A thread block takes one panel and
// a few rows, and each of its warps takes one segment of the inputs. So a matrix of 2,880 inputs
// keeps a dozen warps loading for each 32 outputs, and the segments' sums are still added in the
// order that numerics/operations.h defines.
//
// A kernel is this skeleton with a type `Sums`, which provides:
//
//   - kRowCount;
//   - kMaxWarpCount and kBlockCount, the warps and blocks that share a multiprocessor's registers;
//   - kAreaCount, the floats of shared memory that a warp needs;
//   - Write(product, task, area), by which a warp stores its segment's sums there, as [row, slot].

#pragma once

#include "compute_service/backend/cuda/outputs.h"

namespace lockstep::compute::cuda {

struct SegmentTask {
  RowGroup rows;
  int panel;
  int segment;
  int lane;
};

template <typename Sums>
int SegmentWarpCount(const PackedMatrix& matrix) {
  return CeilDivide(matrix.segment_count, CeilDivide(matrix.segment_count, Sums::kMaxWarpCount));
}

template <typename Sums>
constexpr size_t SegmentSharedBytes(int warp_count) {
  return sizeof(float) * (Sums::kRowCount * kPanelWidth + warp_count * Sums::kAreaCount);
}

// Called by a whole block. It uses all of the block's shared memory.
template <typename Sums>
__device__ __forceinline__ void MultiplyPanel(const Product& product, RowGroup rows, int panel) {
  const int slot = panel * kPanelWidth + Lane();
  const float bias = BiasOf(product, rows.owner, slot);
  float* totals = SharedMemory<float>();  // [row, slot]
  float* areas = totals + Sums::kRowCount * kPanelWidth;
  for (int first = 0;; first += WarpCount()) {
    const int count = std::min(WarpCount(), product.matrix.segment_count - first);
    const bool is_last = first + count == product.matrix.segment_count;
    if (Warp() < count) {
      Sums::Write(product, {rows, panel, first + Warp(), Afresh(Lane())},
                  areas + Warp() * Sums::kAreaCount);
    }
    __syncthreads();
    for (int row = Warp(); row < rows.row_count; row += WarpCount()) {
      const int own = row * kPanelWidth + Lane();
      float sum = first == 0 ? kNothing : totals[own];
#pragma unroll 4
      for (int warp = 0; warp < count; ++warp) sum += areas[warp * Sums::kAreaCount + own];
      totals[own] = sum;
      if (is_last) WriteSlot(product, rows.first_row + row, slot, sum + bias);
    }
    if (is_last) return;
    __syncthreads();
  }
}

// Prefetches the first `chunk_count` chunks of a panel. Each warp requests a share.
__device__ inline void PrefetchPanel(const PackedMatrix& matrix, int expert, int panel,
                                     int chunk_count) {
  const int share = CeilDivide(chunk_count, WarpCount());
  const int count = std::min(share, chunk_count - Warp() * share);
  if (Lane() != 0 || count <= 0 || panel >= matrix.panel_count) return;
  PrefetchRange(matrix.Panel(expert, panel) + Warp() * share, sizeof(uint4) * count);
}

struct Segments {
  // The memory bus would idle while a block starts, sums and writes, so each block prefetches for a
  // later block. The first blocks of a dense matrix also prefetch their own weights, while earlier
  // kernels still run.
  __device__ void Prefetch(int expert, int panel) const {
    if (panel < prefetch_distance) PrefetchPanel(product.matrix, expert, panel, prefetch_count);
    PrefetchPanel(product.matrix, expert, panel + prefetch_distance, prefetch_count);
  }

  Product product;
  RowGroups groups;
  int prefetch_distance;  // In panels.
  int prefetch_count;     // The chunks to prefetch of each panel.
};

template <typename Sums>
__global__ void __launch_bounds__(Sums::kMaxWarpCount* kLaneCount, Sums::kBlockCount)
    SegmentsKernel(Segments work) {
  // The groups of a panel are neighbours, so that all but one find it in the cache.
  int panel = static_cast<int>(blockIdx.x);
  const int group = TakeDigit(panel, work.groups.bound);
  const bool is_dense = work.groups.first_rows == nullptr;
  if (is_dense && group == 0) work.Prefetch(0, panel);
  AwaitEarlierKernels();
  const RowGroup rows = work.groups.Find(group);
  if (rows.row_count == 0) return;
  if (!is_dense) work.Prefetch(rows.owner, panel);
  MultiplyPanel<Sums>(work.product, rows, panel);
}

template <typename Sums>
void MultiplyBySegments(Queue& queue, const Product& product) {
  static_assert(SegmentSharedBytes<Sums>(Sums::kMaxWarpCount) <= kPortableSharedBytes);
  const PackedMatrix& matrix = product.matrix;
  const RowGroups groups = GroupsOf(product, Sums::kRowCount);
  const int warp_count = SegmentWarpCount<Sums>(matrix);
  const int distance = CeilDivide(queue.multiprocessor_count * Sums::kBlockCount, groups.bound);
  const size_t fetched_panel_count = size_t{1} * std::min(2 * distance, matrix.panel_count) *
                                     std::min(groups.bound, matrix.expert_count);
  const size_t prefetch_count =
      std::min(matrix.panel_stride, queue.prefetch_bytes / sizeof(uint4) / fetched_panel_count);
  queue.Launch("Linear", SegmentsKernel<Sums>,
               {int64_t{groups.bound} * matrix.panel_count, warp_count * kLaneCount,
                SegmentSharedBytes<Sums>(warp_count)},
               {product, groups, distance, static_cast<int>(prefetch_count)});
}

}  // namespace lockstep::compute::cuda
