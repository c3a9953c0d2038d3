// Linear layers in FP32 for many rows, which are compute-bound. A thread block multiplies 32 rows
// by four panels over all inputs, 32 inputs a step. Each thread computes 4 rows and 8 outputs of
// that tile.

#include "compute_service/backend/cuda/groups.h"
#include "compute_service/backend/cuda/outputs.h"

namespace lockstep::compute::cuda {
namespace {

constexpr int kStepSize = kMxfp4BlockSize;
constexpr int kTileRowCount = 32;
constexpr int kTileWarpCount = 4;
constexpr int kTileWidth = kTileWarpCount * kPanelWidth;
constexpr int kOwnRowCount = 4;
constexpr int kOwnWidth = 8;
constexpr int kOwnCount = kOwnRowCount * kOwnWidth;
constexpr int kFetchedRowCount = kTileRowCount / kTileWarpCount;

struct Tiles {
  Product product;
  RowGroups groups;
};

// One step, widened, in shared memory.
struct Step {
  float inputs[kStepSize][kTileRowCount + 4];  // The padding spreads a column over the banks.
  float weights[kStepSize][kTileWidth];
  float scales[kTileWidth];
};

// A thread's outputs are two runs of four, so that a warp reads shared memory without a gap.
__device__ int OwnOutput(int index) {
  return index / 4 * (kTileWidth / 2) + Thread() % 16 * 4 + index % 4;
}
__device__ int FirstOwnRow() { return Thread() / 16 * kOwnRowCount; }

// A thread's share of the next step is held in registers while this one is multiplied. These are
// its inputs.
struct FetchedInputs {
  __device__ void Load(const Product& product, RowGroup rows, int step) {
    const int column = step * kStepSize + Lane();
#pragma unroll
    for (int i = 0; i < kFetchedRowCount; ++i) {
      const int row = rows.first_row + std::min(Warp() * kFetchedRowCount + i, rows.row_count - 1);
      inputs[i] = column < product.matrix.input_count ? product.InputOf(row)[column] : kNothing;
    }
  }

  __device__ void Store(Step& step) const {
#pragma unroll
    for (int i = 0; i < kFetchedRowCount; i += 4) {
      *reinterpret_cast<float4*>(&step.inputs[Lane()][Warp() * kFetchedRowCount + i]) = {
          inputs[i], inputs[i + 1], inputs[i + 2], inputs[i + 3]};
    }
  }

  float inputs[kFetchedRowCount];
};

// And these are its weights, which are those of one slot.
template <NumberType kType>
struct FetchedWeights {
  static constexpr int kChunkSize = PackedMatrix::ChunkSize(kType);
  static constexpr bool kScalesChains = kType == NumberType::kMxfp4;
  static constexpr size_t kSharedBytes = sizeof(Step);

  __device__ void Load(const PackedMatrix& matrix, int expert, int panel, int step) {
    LoadChunks(matrix, matrix.Panel(expert, panel), step * kStepSize / kChunkSize, Lane(), chunks);
    if constexpr (kScalesChains) {
      scale = reinterpret_cast<const uint8_t*>(matrix.Scales(
          expert, panel,
          step / kSegmentBlockCount))[Lane() * kSegmentBlockCount + step % kSegmentBlockCount];
    }
  }

  __device__ void Store(const PackedMatrix& /*matrix*/, int /*index*/, Step& step) const {
#pragma unroll
    for (int chunk = 0; chunk < kStepSize / kChunkSize; ++chunk) {
      float weights[kChunkSize];
      WidenChunk<kType>(chunks[chunk], weights);
#pragma unroll
      for (int i = 0; i < kChunkSize; ++i)
        step.weights[chunk * kChunkSize + i][Thread()] = weights[i];
    }
    if constexpr (kScalesChains) step.scales[Thread()] = WidenScale(scale);
  }

  uint4 chunks[kStepSize / kChunkSize];
  uint8_t scale;
};

// The same for group-quantized weights. Each warp has a table of scales after the Step.
struct FetchedGroups {
  static constexpr bool kScalesChains = false;
  static constexpr size_t kSharedBytes =
      sizeof(Step) + sizeof(float) * kTileWarpCount * kMaxScaleTableCount;

  __device__ static float& ScaleAt(int index) {
    return reinterpret_cast<float*>(SharedMemory<Step>() +
                                    1)[Warp() * kMaxScaleTableCount + index * kPanelWidth + Lane()];
  }

  __device__ __forceinline__ void Load(const PackedMatrix& matrix, int expert, int panel,
                                       int step) {
    block.Load(matrix, matrix.Panel(expert, panel), step, Lane());
    if (step % kSegmentBlockCount != 0) return;
    SlotScales(matrix, matrix.SegmentIn(matrix.Panel(expert, panel), step / kSegmentBlockCount),
               Lane())
        .ForEach([](int index, float value) { ScaleAt(index) = value; });
  }

  __device__ __forceinline__ void Store(const PackedMatrix& matrix, int index, Step& step) const {
#pragma unroll
    for (int unit = 0; unit < kBlockUnitCount; ++unit) {
      float weights[kUnitSize];
      block.Widen(
          matrix, index % kSegmentBlockCount, unit, [](int at) { return ScaleAt(at); }, weights);
#pragma unroll
      for (int i = 0; i < kUnitSize; ++i) step.weights[unit * kUnitSize + i][Thread()] = weights[i];
    }
  }

  SlotBlock block;
};

// `chains` is [own row, own output].
__device__ __forceinline__ void Extend(const Step& step, float* chains) {
#pragma unroll 16
  for (int input = 0; input < kStepSize; ++input) {
    float inputs[kOwnRowCount];
    float weights[kOwnWidth];
    ReadFour(&step.inputs[input][FirstOwnRow()], inputs);
    ReadFour(&step.weights[input][OwnOutput(0)], weights);
    ReadFour(&step.weights[input][OwnOutput(4)], weights + 4);
#pragma unroll
    for (int i = 0; i < kOwnCount; ++i) {
      chains[i] = std::fma(inputs[i / kOwnWidth], weights[i % kOwnWidth], chains[i]);
    }
  }
}

template <typename Weights>
__global__ void __launch_bounds__(kTileWidth, 3) TilesKernel(Tiles tiles) {
  AwaitEarlierKernels();
  const Product& product = tiles.product;
  int tile = static_cast<int>(blockIdx.x);
  const RowGroup rows = tiles.groups.Find(TakeDigit(tile, tiles.groups.bound));
  if (rows.row_count == 0) return;
  const int panel = std::min(tile * kTileWarpCount + Warp(), product.matrix.panel_count - 1);
  const int step_count = CeilDivide(product.matrix.input_count, kStepSize);
  const bool has_rows = Warp() * kFetchedRowCount < rows.row_count;
  Step& shared = *SharedMemory<Step>();

  float totals[kOwnCount];
  float sums[kOwnCount] = {};
#pragma unroll
  for (float& total : totals) total = kNothing;
  FetchedInputs inputs;
  Weights weights;
  weights.Load(product.matrix, rows.owner, panel, 0);
  inputs.Load(product, rows, 0);
  for (int step = 1; step <= step_count; ++step) {
    weights.Store(product.matrix, step - 1, shared);
    inputs.Store(shared);
    __syncthreads();
    if (step < step_count) {
      weights.Load(product.matrix, rows.owner, panel, step);
      inputs.Load(product, rows, step);
    }
    if (has_rows && Weights::kScalesChains) {
      float chains[kOwnCount] = {};
      Extend(shared, chains);
#pragma unroll
      for (int i = 0; i < kOwnCount; ++i) {
        sums[i] = std::fma(chains[i], shared.scales[OwnOutput(i % kOwnWidth)], sums[i]);
      }
    } else if (has_rows) {
      Extend(shared, sums);
    }
    __syncthreads();
    if (step % kSegmentBlockCount != 0 && step != step_count) continue;
#pragma unroll
    for (int i = 0; i < kOwnCount; ++i) {
      totals[i] += sums[i];
      sums[i] = 0;
    }
  }
#pragma unroll
  for (int first = 0; first < kOwnWidth; first += 4) {
    const FourSlots slots(product, rows.owner, tile * kTileWidth + OwnOutput(first));
#pragma unroll
    for (int i = 0; i < kOwnRowCount; ++i) {
      if (FirstOwnRow() + i >= rows.row_count) break;
      const float* own = totals + i * kOwnWidth + first;
      float values[] = {own[0], own[1], own[2], own[3]};
      slots.Complete(rows.first_row + FirstOwnRow() + i, values);
      slots.Write(product.precision, rows.first_row + FirstOwnRow() + i, values);
    }
  }
}

template <typename Weights>
void MultiplyByTiles(Queue& queue, const Product& product) {
  static_assert(Weights::kSharedBytes <= kPortableSharedBytes);
  const RowGroups groups = GroupsOf(product, kTileRowCount);
  const int64_t count = int64_t{groups.bound} * CeilDivide(product.matrix.output_count, kTileWidth);
  queue.Launch("Linear", TilesKernel<Weights>, {count, kTileWidth, Weights::kSharedBytes},
               {product, groups});
}

template <typename Weights>
constexpr std::array<ProductKernel, 1> kKernels = {{{"tiles-32x128", MultiplyByTiles<Weights>}}};

}  // namespace

std::span<const ProductKernel> Fp32TileKernels(const PackedMatrix& matrix) {
  std::span<const ProductKernel> kernels;
  if (matrix.layout != Layout::kLanes) return kernels;
  if (matrix.is_grouped()) return kKernels<FetchedGroups>;
  VisitWeightType(matrix.type,
                  [&](auto type) { kernels = kKernels<FetchedWeights<decltype(type)::value>>; });
  return kernels;
}

}  // namespace lockstep::compute::cuda
