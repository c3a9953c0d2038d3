// Puts a checkpoint's rows into the GPU's layouts, and reads them out again.

#include "compute_service/backend/cuda/decode.h"
#include "compute_service/backend/cuda/elements.h"
#include "compute_service/backend/cuda/kernels.h"

namespace lockstep::compute::cuda {
namespace {

struct Packing {
  StoredRows rows;
  int expert;
  int first_output;
  PackedMatrix matrix;
};

// A column is a weight.
template <typename Weight>
struct PackNumbers : Packing {
  __device__ void operator()(int row, int column) const {
    constexpr int kChunkSize = sizeof(uint4) / sizeof(Weight);
    uint4* chunk = matrix.Chunk(expert, first_output + row, column / kChunkSize);
    reinterpret_cast<Weight*>(chunk)[column % kChunkSize] =
        static_cast<const Weight*>(rows.values)[size_t{1} * row * matrix.input_count + column];
  }
};

// A column is a block.
struct PackMxfp4 : Packing {
  __device__ void operator()(int row, int block) const {
    const size_t index = size_t{1} * row * matrix.chunk_count + block;
    const uint4 codes = static_cast<const uint4*>(rows.values)[index];
    const int panel = (first_output + row) / kPanelWidth;
    const int slot = (first_output + row) % kPanelWidth;
    const bool in_lanes = matrix.layout == Layout::kLanes;
    auto* words = reinterpret_cast<uint32_t*>(matrix.Panel(expert, panel) + block * kPanelWidth);
#pragma unroll
    for (int word = 0; word < 4; ++word) {
      words[in_lanes ? slot * 4 + word : (slot % 8 * 4 + word) * 4 + slot / 8] =
          WithSignsMoved(WordOf(codes, word));
    }
    const int within = block % kSegmentBlockCount;
    reinterpret_cast<uint8_t*>(matrix.Scales(
        expert, panel,
        block / kSegmentBlockCount))[in_lanes ? slot * kSegmentBlockCount + within
                                              : (slot % 8 * kSegmentBlockCount + within) * 4 +
                                                    slot / 8] = rows.scales[index];
  }
};

template <typename Weight>
struct EmbedStep {
  __device__ void operator()(int row, int column) const {
    constexpr int kChunkSize = sizeof(uint4) / sizeof(Weight);
    const uint4* chunk = table.Chunk(0, tokens[row], column / kChunkSize);
    output.row(row)[column] = Widen(reinterpret_cast<const Weight*>(chunk)[column % kChunkSize]);
  }

  const TokenId* tokens;
  PackedMatrix table;
  Tensor output;
};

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

}  // namespace

void Pack(Queue& queue, StoredRows rows, int expert, int first_output, const PackedMatrix& matrix) {
  const Packing packing = {rows, expert, first_output, matrix};
  if (matrix.type == NumberType::kMxfp4) {
    ForEachElement(queue, "Pack", rows.count, matrix.chunk_count, PackMxfp4{packing});
  } else {
    VisitNumberType(matrix.type, [&](auto weight) {
      ForEachElement(queue, "Pack", rows.count, matrix.input_count,
                     PackNumbers<decltype(weight)>{packing});
    });
  }
}

void Embed(Queue& queue, const BatchView& batch, const PackedMatrix& table, Tensor output) {
  VisitNumberType(table.type, [&](auto weight) {
    ForEachElement(queue, "Embed", output.row_count, output.column_count,
                   EmbedStep<decltype(weight)>{batch.tokens, table, output});
  });
}

void ReadAll(Queue& queue, uint4* memory, size_t count) {
  constexpr int kThreadCount = 256;
  const auto block_count = static_cast<int64_t>(CeilDivide(count, kThreadCount * kReadLoadCount));
  queue.Launch("ReadAll", ReadKernel, {block_count, kThreadCount}, {memory, count});
}

}  // namespace lockstep::compute::cuda
