// Linear layers in FP32 for a few rows, where memory sets the pace. A lane follows one output.

#include "compute_service/backend/cuda/decode.h"
#include "compute_service/backend/cuda/segments.h"

namespace lockstep::compute::cuda {
namespace {

template <NumberType kType, int kRows, Layout kLayout = Layout::kLanes>
struct Fp32Sums {
  static constexpr bool kIsMxfp4 = kType == NumberType::kMxfp4;
  static constexpr int kRowCount = kRows;
  static constexpr int kMaxWarpCount = kRows == 1 ? 16 : 12;
  static constexpr int kChunkSize = PackedMatrix::ChunkSize(kType);
  static constexpr int kPieceSize = kLoadCount * kChunkSize;
  static constexpr int kAreaCount = kRows * kPieceSize;
  static_assert(kPieceSize >= kPanelWidth);

  // Copies a piece of the inputs to `area`, [row, input], where all lanes read them.
  __device__ static void Stage(Tensor input, const SegmentPlace& place, int begin, float* area) {
    const RowGroup& rows = place.rows;
    float values[kRows][kPieceSize / kLaneCount];
#pragma unroll
    for (int row = 0; row < kRows; ++row) {
      const float* source = input.row(rows.first_row + std::min(row, rows.row_count - 1));
#pragma unroll
      for (int i = 0; i < kPieceSize / kLaneCount; ++i) {
        const int column = begin + i * kLaneCount + place.lane;
        values[row][i] = column < input.column_count ? source[column] : kNothing;
      }
    }
#pragma unroll
    for (int i = 0; i < kAreaCount / kLaneCount; ++i) {
      area[i * kLaneCount + place.lane] =
          values[i / (kPieceSize / kLaneCount)][i % (kPieceSize / kLaneCount)];
    }
  }

  __device__ static void Extend(const uint4& chunk, const float* inputs, float* chains) {
    float weights[kChunkSize];
    WidenChunk<kType>(chunk, weights);
#pragma unroll
    for (int i = 0; i < kChunkSize; i += 4) {
#pragma unroll
      for (int row = 0; row < kRows; ++row) {
        const float4 x = *reinterpret_cast<const float4*>(inputs + row * kPieceSize + i);
        chains[row] = std::fma(x.x, weights[i], chains[row]);
        chains[row] = std::fma(x.y, weights[i + 1], chains[row]);
        chains[row] = std::fma(x.z, weights[i + 2], chains[row]);
        chains[row] = std::fma(x.w, weights[i + 3], chains[row]);
      }
    }
  }

  __device__ void Write(const Product& product, SegmentPlace place, float* area) const {
    const PackedMatrix& matrix = product.matrix;
    const uint4* panel = matrix.Panel(place.rows.owner, place.panel);
    uint2 scales = {};
    if constexpr (kIsMxfp4) {
      scales = reinterpret_cast<const uint2*>(
          matrix.Scales(place.rows.owner, place.panel, place.segment))[place.lane];
    }
    float sums[kRows] = {};
    const int end = std::min(matrix.input_count, (place.segment + 1) * kSegmentSize);
#pragma unroll 1
    for (int begin = place.segment * kSegmentSize; begin < end; begin += kPieceSize) {
      uint4 chunks[kLoadCount];
      LoadChunks<kLayout>(matrix, panel, begin / kChunkSize, place.lane, chunks);
      Stage(product.input, place, begin, area);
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
    for (int row = 0; row < kRows; ++row) area[row * kPanelWidth + place.lane] = sums[row];
  }
};

template <NumberType kType>
void MultiplyFewRows(Queue& queue, const Product& product) {
  const int row_count = RowsPerExpert(product);
  if (row_count == 1) return MultiplyBySegments<Fp32Sums<kType, 1>>(queue, product);
  // Eight rows of a longer piece would not fit the shared memory or the registers.
  if constexpr (PackedMatrix::ChunkSize(kType) <= 8) {
    if (row_count > 4) return MultiplyBySegments<Fp32Sums<kType, 8>>(queue, product);
  }
  MultiplyBySegments<Fp32Sums<kType, 4>>(queue, product);
}

}  // namespace

void MultiplyInFp32(Queue& queue, const Product& product) {
  using enum NumberType;
  if (product.matrix.type == kInt8) return MultiplyFewRows<kInt8>(queue, product);
  // Only a fallback reads cuBLASLt's layout, so one kernel serves any number of rows.
  if (product.matrix.layout == Layout::kRows) {
    return product.matrix.type == kBf16
               ? MultiplyBySegments<Fp32Sums<kBf16, 4, Layout::kRows>>(queue, product)
               : MultiplyBySegments<Fp32Sums<kFp16, 4, Layout::kRows>>(queue, product);
  }
  if (MultiplyByTiles(queue, product)) return;
  VisitWeightType(product.matrix.type,
                  [&](auto type) { MultiplyFewRows<decltype(type)::value>(queue, product); });
}

}  // namespace lockstep::compute::cuda
