// Puts a checkpoint's rows into the GPU's layouts, and reads them out again.

#include "compute_service/backend/cuda/elements.h"
#include "compute_service/backend/cuda/groups.h"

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
    matrix.Element<Weight>(expert, matrix.SlotOf(first_output + row), column) =
        static_cast<const Weight*>(rows.values)[size_t{1} * row * matrix.input_count + column];
  }
};

// A column is a block.
struct PackMxfp4 : Packing {
  __device__ void operator()(int row, int block) const {
    const size_t index = size_t{1} * row * (matrix.input_count / kBlockSize) + block;
    const uint4 codes = static_cast<const uint4*>(rows.values)[index];
    int panel = matrix.SlotOf(first_output + row);
    const int slot = TakeDigit(panel, kPanelWidth);
    const bool in_lanes = matrix.layout == Layout::kLanes;
    auto* words = reinterpret_cast<uint32_t*>(matrix.Panel(expert, panel) + block * kPanelWidth);
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      // A lane's fragment is byte i of each of the block's words.
      const uint32_t pick = 0x40 + 0x11 * i;
      const uint32_t fragment = PermuteBytes(PermuteBytes(codes.x, codes.y, pick),
                                             PermuteBytes(codes.z, codes.w, pick), 0x5410);
      words[in_lanes ? slot * 4 + i : (slot / 4 * 4 + i) * 4 + slot % 4] =
          WithSignsMoved(in_lanes ? WordOf(codes, i) : fragment);
    }
    const int within = TakeDigit(block, kSegmentBlockCount);
    auto* scales = reinterpret_cast<uint8_t*>(matrix.Scales(expert, panel, block));
    scales[in_lanes ? slot * kSegmentBlockCount + within : within * kPanelWidth + slot] =
        rows.scales[index];
  }
};

// A column is a word.
struct PackGroups : Packing {
  __device__ void operator()(int row, int word) const {
    int panel = matrix.SlotOf(first_output + row);
    const int slot = TakeDigit(panel, kPanelWidth);
    reinterpret_cast<uint32_t*>(matrix.Panel(expert, panel))[word * kPanelWidth + slot] =
        static_cast<const uint32_t*>(
            rows.values)[row * (matrix.panel_stride / kWordChunkCount) + word];
  }
};

// A column is a block.
struct EmbedGroups {
  __device__ void operator()(int row, int block) const {
    int panel_index = tokens[row];
    const int slot = TakeDigit(panel_index, kPanelWidth);
    const uint4* panel = table.Panel(0, panel_index);
    const SlotScales scales(table, table.SegmentIn(panel, block / kSegmentBlockCount), slot);
    float* column = SharedMemory<float>() + Thread();
    scales.ForEach([&](int index, float value) { column[index * kLaneCount] = value; });
    SlotBlock codes;
    codes.Load(table, panel, block, slot);
#pragma unroll
    for (int unit = 0; unit < kBlockUnitCount; ++unit) {
      float weights[kUnitSize];
      codes.Widen(
          table, block % kSegmentBlockCount, unit,
          [&](int index) { return column[index * kLaneCount]; }, weights);
#pragma unroll
      for (int i = 0; i < kUnitSize; ++i)
        output.row(row)[block * kBlockSize + unit * kUnitSize + i] = weights[i];
    }
  }

  const TokenId* tokens;
  PackedMatrix table;
  Tensor output;
};

template <typename Weight>
struct EmbedStep {
  __device__ void operator()(int row, int column) const {
    output.row(row)[column] = Widen(table.Element<Weight>(0, tokens[row], column));
  }

  const TokenId* tokens;
  PackedMatrix table;
  Tensor output;
};

}  // namespace

void Pack(Queue& queue, StoredRows rows, int expert, int first_output, const PackedMatrix& matrix) {
  const Packing packing = {rows, expert, first_output, matrix};
  switch (matrix.type) {
    case NumberType::kBf16:
    case NumberType::kFp16:
    case NumberType::kFp32:
    case NumberType::kInt8:
      return VisitNumberType(matrix.type, [&](auto weight) {
        ForEachElement(queue, "Pack", rows.count, matrix.input_count,
                       PackNumbers<decltype(weight)>{packing});
      });
    case NumberType::kMxfp4:
      return ForEachElement(queue, "Pack", rows.count, matrix.input_count / kBlockSize,
                            PackMxfp4{packing});
    case LOCKSTEP_GROUPED_TYPES:
      return ForEachElement(queue, "Pack", rows.count,
                            static_cast<int>(matrix.panel_stride / kWordChunkCount),
                            PackGroups{packing});
  }
}

void Embed(Queue& queue, const BatchView& batch, const PackedMatrix& table, Tensor output) {
  if (table.is_grouped()) {
    // Each block of threads is one warp, with one table of scales.
    const int block_count = table.input_count / kBlockSize;
    const int part_count = CeilDivide(block_count, kLaneCount);
    return queue.Launch(
        "Embed", ElementsKernel<EmbedGroups>,
        {int64_t{output.row_count} * part_count, kLaneCount, sizeof(float) * kMaxScaleTableCount},
        {{batch.tokens, table, output}, block_count, part_count});
  }
  VisitNumberType(table.type, [&](auto weight) {
    ForEachElement(queue, "Embed", output.row_count, output.column_count,
                   EmbedStep<decltype(weight)>{batch.tokens, table, output});
  });
}

}  // namespace lockstep::compute::cuda
