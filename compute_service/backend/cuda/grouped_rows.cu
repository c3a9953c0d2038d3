// Linear layers in FP32 for a few rows of group-quantized weights, which are expanded in registers.

#include "compute_service/backend/cuda/fp32_sums.h"
#include "compute_service/backend/cuda/groups.h"

namespace lockstep::compute::cuda {
namespace {

// The `Sums` type of the kernel in segments.h. Each lane accumulates one output.
template <int kRows>
struct GroupedSums {
  static constexpr int kRowCount = kRows;
  static constexpr int kMaxWarpCount = 8;
  static constexpr int kBlockCount = kRows > 4 ? 1 : 2;
  // How many a lane loads before it uses the first.
  static constexpr int kPieceBlockCount = kRows == 1 ? 4 : 2;
  static constexpr int kPieceSize = kPieceBlockCount * kBlockSize;
  // A piece of the inputs as [row, input], and then the table of scales.
  static constexpr int kAreaCount = kRows * kPieceSize + kMaxScaleTableCount;

  __device__ __forceinline__ static void Write(const Product& product, SegmentTask task,
                                               float* area) {
    const PackedMatrix& matrix = product.matrix;
    const uint4* panel = matrix.Panel(task.rows.owner, task.panel);
    float* scales = area + kRows * kPieceSize + task.lane;
    SlotScales(matrix, matrix.SegmentIn(panel, task.segment), task.lane)
        .ForEach([&](int index, float value) { scales[index * kPanelWidth] = value; });
    const int begin = task.segment * kSegmentBlockCount;
    const int end = std::min(begin + kSegmentBlockCount, matrix.input_count / kBlockSize);
    float sums[kRows] = {};
#pragma unroll 1
    for (int first = begin; first < end; first += kPieceBlockCount) {
      SlotBlock piece[kPieceBlockCount];
#pragma unroll
      for (int i = 0; i < kPieceBlockCount; ++i)
        piece[i].Load(matrix, panel, std::min(first + i, end - 1), task.lane);
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float* input =
            product.InputOf(task.rows.first_row + std::min(row, task.rows.row_count - 1));
#pragma unroll
        for (int i = 0; i < kPieceBlockCount; ++i) {
          area[row * kPieceSize + i * kBlockSize + task.lane] =
              input[std::min(first + i, end - 1) * kBlockSize + task.lane];
        }
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kPieceBlockCount * kBlockUnitCount; ++i) {
        const int block = first + i / kBlockUnitCount;
        if (block >= end) break;
        float weights[kUnitSize];
        piece[i / kBlockUnitCount].Widen(
            matrix, block - begin, i % kBlockUnitCount,
            [&](int index) { return scales[index * kPanelWidth]; }, weights);
        ExtendChains<kRows, kUnitSize>(area + i * kUnitSize, kPieceSize, weights, sums);
      }
      __syncwarp();
    }
#pragma unroll
    for (int row = 0; row < kRows; ++row) area[row * kPanelWidth + task.lane] = sums[row];
  }
};

constexpr auto kKernels = std::to_array<ProductKernel>({
    {"rows-1", MultiplyBySegments<GroupedSums<1>>},
    {"rows-4", MultiplyBySegments<GroupedSums<4>>},
    {"rows-8", MultiplyBySegments<GroupedSums<8>>},
});

}  // namespace

std::span<const ProductKernel> GroupedRowKernels() { return kKernels; }

}  // namespace lockstep::compute::cuda
