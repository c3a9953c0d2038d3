// Linear layers for many rows by `wgmma`, on Hopper. It sums as `mma` does, but runs while the
// warps go on, and reads the inputs straight from shared memory.
//
// A thread block takes four panels and up to three bands of 64 rows through all inputs, in stages
// of 64. Two warps share a panel: of the slots 4g to 4g + 3 that a lane has in Layout::kFragments,
// each takes one pair. Stages arrive in a ring by bulk copies. Each place in the ring has one
// barrier that says when it is full, and one that says when all warps are done with it. So the two
// warpgroups need not keep in step, and one uses the tensor cores while the other gets its weights.

#include "compute_service/backend/cuda/elements.h"
#include "compute_service/backend/cuda/fragments.h"
#include "compute_service/backend/cuda/hopper_intrinsics.h"
#include "compute_service/backend/cuda/tiles.h"

namespace lockstep::compute::cuda {
namespace {

constexpr int kWarpCount = 8;
constexpr int kPanelCount = 4;
constexpr int kBandRowCount = 64;
constexpr int kStepCount = 4;  // The tensor-core steps of a stage.
// Narrowed inputs are [chunk, row], and a chunk has eight neighbouring inputs.
constexpr int kChunkSize = PackedMatrix::ChunkSize(NumberType::kBf16);
constexpr int kStageInputChunkCount = kStageBlockCount * kBlockSize / kChunkSize;
static_assert(kStageInputChunkCount == kWarpCount);

constexpr int StageCountOf(const Matrix& matrix) {
  return CeilDivide(matrix.input_count, kStageBlockCount * kBlockSize);
}

// A warp takes a block of inputs of eight rows, so that it reads and writes runs of 128 bytes.
struct NarrowStep {
  __device__ void operator()(int eight_rows, int column) const {
    const int row = eight_rows * 8 + Lane() / 4;
    const int chunk = column / kLaneCount * 4 + Lane() % 4;
    if (row >= product.output.row_count) return;
    const float* input = product.InputOf(row) + chunk * kChunkSize;
    const int count = product.matrix.input_count - chunk * kChunkSize;
    float values[kChunkSize];
    if (count >= kChunkSize && reinterpret_cast<uintptr_t>(input) % sizeof(float4) == 0) {
      ReadFour(input, values);
      ReadFour(input + 4, values + 4);
    } else {
#pragma unroll
      for (int i = 0; i < kChunkSize; ++i) values[i] = i < count ? input[i] : 0;
    }
    const auto pair = [&](int i) {
      return PackBf16(WithinOperandRange(values[i]), WithinOperandRange(values[i + 1]));
    };
    product.narrow_input[size_t{1} * chunk * product.output.row_count + row] = {pair(0), pair(2),
                                                                                pair(4), pair(6)};
  }

  Product product;
};

// What one warp copies into one stage, beside its inputs.
struct WeightCopy {
  const uint4* first;
  int offset;  // Within the panel's part of the stage.
  int count;
  int stride;  // From one stage's source to the next.
};

// Each of a panel's two warps copies one block.
struct Bf16Weights {
  static constexpr int kBlockChunkCount = Bf16Format::kChunkCount * kLaneCount;
  static constexpr int kChunkCount = kStageBlockCount * kBlockChunkCount;  // Of a panel's stage.

  __device__ static WeightCopy CopyOf(const PackedMatrix& matrix, int expert, int panel) {
    const int offset = Warp() % 2 * kBlockChunkCount;
    return {matrix.Panel(expert, panel) + offset, offset, kBlockChunkCount, kChunkCount};
  }

  __device__ __forceinline__ static void Load(const PackedMatrix& /*matrix*/, const uint4* panel,
                                              uint4* steps) {
#pragma unroll
    for (int step = 0; step < kStepCount; ++step)
      steps[step] = LoadShared(panel + (2 * step + Warp() % 2) * kLaneCount + Lane());
  }
};

// One of a panel's warps copies the codes, and the other the scales.
struct Mxfp4Weights {
  static constexpr int kCodeCount = kStageBlockCount * kLaneCount;
  static constexpr int kScaleCount = kScaleChunkCount / kSegmentStageCount;
  static constexpr int kChunkCount = kCodeCount + RoundUp(kScaleCount, 8);

  __device__ static WeightCopy CopyOf(const PackedMatrix& matrix, int expert, int panel) {
    if (Warp() % 2 == 0) return {matrix.Panel(expert, panel), 0, kCodeCount, kCodeCount};
    return {matrix.Scales(expert, panel, 0), kCodeCount, kScaleCount, kScaleCount};
  }

  __device__ __forceinline__ static void Load(const PackedMatrix& matrix, const uint4* panel,
                                              uint4* steps) {
    const int pair = Warp() % 2;
#pragma unroll
    for (int block = 0; block < kStageBlockCount; ++block) {
      const uint4 codes = LoadShared(panel + block * kLaneCount + Lane());
      const uint16_t scales = reinterpret_cast<const uint16_t*>(
          panel + kCodeCount)[block * kPanelWidth / 2 + Lane() / 4 * 2 + pair];
      const auto weights = WidenedMxfp4Format::Decode(
          {{{WordOf(codes, 2 * pair), WordOf(codes, 2 * pair + 1)}}, scales}, {matrix});
      steps[2 * block] = weights.steps[0][0];
      steps[2 * block + 1] = weights.steps[1][0];
    }
  }
};

template <typename Weights, int kMaxBandCount, int kStageCount>
class Tile {
 public:
  static constexpr int kRowCount = kMaxBandCount * kBandRowCount;
  // A stage is the inputs, as [chunk, row], and then each panel's weights. The barriers follow the
  // ring.
  static constexpr int kFirstWeight = kStageInputChunkCount * kRowCount;
  static constexpr int kStageChunkCount = kFirstWeight + kPanelCount * Weights::kChunkCount;
  static constexpr size_t kRingBytes = sizeof(uint4) * kStageCount * kStageChunkCount;
  static constexpr size_t kSharedBytes = kRingBytes + 2 * kStageCount * sizeof(Barrier);

  __device__ __forceinline__ Tile(const Product& product, TilePlace place)
      : product_(product),
        row_count_(place.rows.row_count),
        weights_(Weights::CopyOf(
            product.matrix, place.rows.owner,
            std::min(place.first_panel + Warp() / 2, product.matrix.panel_count - 1))),
        inputs_(product.narrow_input + size_t{1} * Warp() * product.output.row_count +
                place.rows.first_row) {}

  __device__ __forceinline__ void FillRing() const {
    if (Thread() < 2 * kStageCount) InitBarrier(FullOf(0) + Thread(), kWarpCount);
    __syncthreads();
#pragma unroll 1
    for (int stage = 0; stage < std::min(+kStageCount, StageCountOf(product_.matrix)); ++stage)
      Copy(stage, stage);
  }

  // Leaves the totals in shared memory. An expert's last tile may need fewer bands.
  template <int kBandCount = kMaxBandCount>
  __device__ __forceinline__ void Multiply() const {
    if constexpr (kBandCount > 1) {
      if (row_count_ <= (kBandCount - 1) * kBandRowCount) return Multiply<kBandCount - 1>();
    }
    // The totals start at +0, so the sign of a segment's zero cannot show.
    float totals[kBandCount][kBandRowCount / 2] = {};
    float sums[kBandCount][kBandRowCount / 2] = {};
    const int stage_count = StageCountOf(product_.matrix);
    Place previous;
    Place current;
    uint4 next_steps[kStepCount];
    LoadWeights(current, next_steps);
#pragma unroll 1
    for (int stage = 0; stage < stage_count; ++stage) {
      uint4 steps[kStepCount];
#pragma unroll
      for (int i = 0; i < kStepCount; ++i) steps[i] = AsOperand(next_steps[i]);
      BeginProducts();
#pragma unroll
      for (int step = 0; step < kStepCount; ++step) {
#pragma unroll
        for (int band = 0; band < kBandCount; ++band) {
          StartProducts(steps[step],
                        StageAt(current.index) + 2 * step * kRowCount + band * kBandRowCount,
                        kRowCount, step > 0 || stage % kSegmentStageCount > 0, sums[band]);
        }
      }
      CommitProducts();
      if (stage > 0 && stage - 1 + kStageCount < stage_count) {
        AwaitBarrier(EmptyOf(previous.index), previous.parity);
        Copy(stage - 1 + kStageCount, previous.index);
      }
      previous = current;
      current.Advance();
      if (stage + 1 < stage_count) LoadWeights(current, next_steps);
      AwaitProducts();
      if (Lane() == 0) Arrive(EmptyOf(previous.index));
      if ((stage + 1) % kSegmentStageCount != 0 && stage + 1 < stage_count) continue;
#pragma unroll
      for (int i = 0; i < kBandCount * kBandRowCount / 2; ++i)
        totals[i / 32][i % 32] += Awaited(sums[i / 32][i % 32]);
    }
    __syncthreads();
#pragma unroll
    for (int i = 0; i < kBandCount * kBandRowCount / 4; ++i) {
      const float* four = totals[i / 16] + i % 16 / 2 * 4;
      float* panel = TotalsOf(i / 2 * 8 + Lane() % 4 * 2 + i % 2) + Warp() / 2 * kPanelWidth;
      reinterpret_cast<float2*>(panel)[Lane() / 4 * 2 + Warp() % 2] = {four[i % 2],
                                                                       four[2 + i % 2]};
    }
  }

  // Each warp writes whole rows of the tile.
  __device__ __forceinline__ void WriteOutputs(TilePlace place) const {
    constexpr int kTogetherCount = 8;  // Rows whose residuals are loaded at once.
    const auto [rows, first_panel] = place;
    const FourSlots slots(product_, rows.owner, first_panel * kPanelWidth + 4 * Lane());
    __syncthreads();
#pragma unroll 1
    for (int first = Warp() * kTogetherCount; first < rows.row_count;
         first += kWarpCount * kTogetherCount) {
      float values[kTogetherCount][4];
#pragma unroll
      for (int i = 0; i < kTogetherCount; ++i) {
        ReadFour(TotalsOf(first + i) + 4 * Lane(), values[i]);
        slots.Complete(rows.first_row + std::min(first + i, rows.row_count - 1), values[i]);
      }
#pragma unroll
      for (int i = 0; i < kTogetherCount; ++i) {
        if (first + i < rows.row_count)
          slots.Write(Precision::kFp32, rows.first_row + first + i, values[i]);
      }
    }
  }

 private:
  // The padding spreads a warp's rows over the banks.
  static constexpr int kTotalsStride = kPanelCount * kPanelWidth + 4;
  static_assert(sizeof(float) * kRowCount * kTotalsStride <= kRingBytes);

  // A place in the ring, and the parity of the turn around it.
  struct Place {
    __device__ void Advance() {
      if (++index < kStageCount) return;
      index = 0;
      parity ^= 1;
    }

    int index = 0;
    int parity = 0;
  };

  __device__ static uint4* StageAt(int index) {
    return SharedMemory<uint4>() + index * kStageChunkCount;
  }
  __device__ static uint4* OwnPanelAt(int index) {
    return StageAt(index) + kFirstWeight + Warp() / 2 * Weights::kChunkCount;
  }
  __device__ static Barrier* FullOf(int index) {
    return reinterpret_cast<Barrier*>(StageAt(kStageCount)) + index;
  }
  __device__ static Barrier* EmptyOf(int index) { return FullOf(kStageCount + index); }
  __device__ static float* TotalsOf(int row) { return SharedMemory<float>() + row * kTotalsStride; }

  // Starts this warp's share of a stage: one chunk of every row, and some weights.
  __device__ __forceinline__ void Copy(int stage, int index) const {
    if (Lane() != 0) return;
    ArriveExpecting(FullOf(index), row_count_ + weights_.count);
    CopyBulk(StageAt(index) + Warp() * kRowCount,
             inputs_ + size_t{kStageInputChunkCount} * stage * product_.output.row_count,
             row_count_, FullOf(index));
    CopyBulk(OwnPanelAt(index) + weights_.offset, weights_.first + stage * weights_.stride,
             weights_.count, FullOf(index));
  }

  __device__ __forceinline__ void LoadWeights(Place place, uint4* steps) const {
    AwaitBarrier(FullOf(place.index), place.parity);
    Weights::Load(product_.matrix, OwnPanelAt(place.index), steps);
  }

  const Product& product_;
  const int row_count_;
  const WeightCopy weights_;
  const uint4* const inputs_;
};

template <typename Tile, int kBlockCount>
__global__ void __launch_bounds__(kWarpCount* kLaneCount, kBlockCount) TilesKernel(Tiles tiles) {
  AwaitEarlierKernels();
  if (kHasWgmma) {  // The kernel is empty on other GPUs.
    const TilePlace place = tiles.Find(kPanelCount);
    if (place.rows.row_count == 0) return;
    const Tile tile(tiles.product, place);
    tile.FillRing();
    tile.Multiply();
    tile.WriteOutputs(tiles.Find(kPanelCount));
  }
}

// kBlockCount blocks share a multiprocessor.
template <typename Tile, int kBlockCount>
constexpr ProductKernel KernelOf(const char* name) {
  const auto launch = [](Queue& queue, const Product& product) {
    ForEachElement(queue, "Narrow", CeilDivide(product.output.row_count, 8),
                   RoundUp(product.matrix.input_count, kStageBlockCount * kBlockSize),
                   NarrowStep{product});
    const Tiles tiles(product, Tile::kRowCount, kPanelCount);
    queue.Launch("Linear", TilesKernel<Tile, kBlockCount>,
                 {tiles.count(), kWarpCount * kLaneCount, Tile::kSharedBytes}, tiles);
  };
  return {.name = name, .launch = launch, .shared_bytes = Tile::kSharedBytes, .needs_wgmma = true};
}

constexpr std::array kBf16Kernels = {KernelOf<Tile<Bf16Weights, 1, 4>, 2>("tiles-64x128-wgmma"),
                                     KernelOf<Tile<Bf16Weights, 2, 6>, 1>("tiles-128x128-wgmma"),
                                     KernelOf<Tile<Bf16Weights, 3, 5>, 1>("tiles-192x128-wgmma")};
constexpr std::array kMxfp4Kernels = {KernelOf<Tile<Mxfp4Weights, 1, 7>, 2>("tiles-64x128-wgmma"),
                                      KernelOf<Tile<Mxfp4Weights, 2, 7>, 1>("tiles-128x128-wgmma"),
                                      KernelOf<Tile<Mxfp4Weights, 3, 7>, 1>("tiles-192x128-wgmma")};

}  // namespace

std::span<const ProductKernel> WarpgroupTileKernels(Precision precision,
                                                    const PackedMatrix& matrix) {
  if (precision != Precision::kBf16Hopper) return {};
  return matrix.type == NumberType::kMxfp4 ? kMxfp4Kernels : kBf16Kernels;
}

}  // namespace lockstep::compute::cuda
