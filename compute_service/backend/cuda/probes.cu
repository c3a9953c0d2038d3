// Kernels that measure or examine the GPU, and serve no model.

#include "compute_service/backend/cuda/kernels.h"
#include "compute_service/backend/cuda/warp.h"

namespace lockstep::compute::cuda {
namespace {

struct Memory {
  uint4* data;
  size_t count;
};

constexpr int kReadLoadCount = 8;

__global__ void ReadKernel(Memory memory) {
  AwaitEarlierKernels();
  uint32_t bits = 0;
#pragma unroll
  for (int i = 0; i < kReadLoadCount; ++i) {
    const size_t index = (size_t{blockIdx.x} * kReadLoadCount + i) * blockDim.x + Thread();
    const uint4 value = LoadOnce(memory.data + std::min(index, memory.count - 1));
    bits |= value.x | value.y | value.z | value.w;
  }
  if (bits != 0) memory.data->x = bits;
}

// A warp for each tile.
__global__ void MultiplyTilesKernel(TensorCoreTile* tiles) {
  AwaitEarlierKernels();
  TensorCoreTile& tile = tiles[blockIdx.x];
  const int row = Lane() / 4;
  const int column = Lane() % 4 * 2;
  const auto pair = [&](const float* values) {
    return PackBf16(values[column], values[column + 1]);
  };
  float sums[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) sums[i] = tile.sums[row + i / 2 * 8][column + i % 2];
  MultiplyBf16(
      {pair(tile.a[row]), pair(tile.a[row + 8]), pair(tile.a[row] + 8), pair(tile.a[row + 8] + 8)},
      {pair(tile.b[row]), pair(tile.b[row] + 8)}, sums);
#pragma unroll
  for (int i = 0; i < 4; ++i) tile.sums[row + i / 2 * 8][column + i % 2] = sums[i];
}

}  // namespace

int CompiledArchitecture(Queue& queue) {
  cudaFuncAttributes attributes = {};
  queue.Check("loading a kernel", cudaFuncGetAttributes(&attributes, ReadKernel));
  return attributes.ptxVersion;
}

void ReadAll(Queue& queue, uint4* memory, size_t count) {
  constexpr int kThreadCount = 256;
  const auto block_count = static_cast<int64_t>(CeilDivide(count, kThreadCount * kReadLoadCount));
  queue.Launch("ReadAll", ReadKernel, {block_count, kThreadCount}, {memory, count});
}

void MultiplyTiles(Queue& queue, TensorCoreTile* tiles, int count) {
  queue.Launch("MultiplyTiles", MultiplyTilesKernel, {count, kLaneCount}, tiles);
}

}  // namespace lockstep::compute::cuda
