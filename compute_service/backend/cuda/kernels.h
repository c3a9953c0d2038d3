// The launches of all kernels. Pointers are the device's. Each kernel equals its definition in
// numerics/ bit for bit, and rounds what it writes to `precision`.

#pragma once

#include "compute_service/backend/cuda/batch_view.h"
#include "compute_service/backend/cuda/packed.h"
#include "compute_service/backend/ops.h"
#include "compute_service/numerics/estimates.h"

namespace lockstep::compute::cuda {

struct Context {
  Queue& queue;
  Precision precision;
};

// probes.cu
// The compute capability, times ten, that the loaded kernels were compiled for.
int CompiledArchitecture(Queue& queue);
// Reads all of `memory` as fast as the GPU can. It writes to it only if it holds other than zeros.
void ReadAll(Queue& queue, uint4* memory, size_t count);
void MultiplyTiles(Queue& queue, TensorCoreTile* tiles, int count);

// weights.cu
struct StoredRows {
  int count = 0;
  const void* values = nullptr;  // Aligned. If group-quantized, in panels of width 1.
  const uint8_t* scales = nullptr;
};
void Pack(Queue& queue, StoredRows rows, int expert, int first_output, const PackedMatrix& matrix);
void Embed(Queue& queue, const BatchView& batch, const PackedMatrix& table, Tensor output);

// rows.cu
void RmsNorm(Context context, Tensor input, const NormWeights& norm, Tensor output);
void Apply(Context context, const Elementwise& function, Tensor x, Tensor y, Tensor output);
void SelectRows(Queue& queue, Tensor input, const int* rows, Tensor output);
// As Ops::GatedLinear does after its product.
void Gate(Context context, const GateSpec& gate, Tensor both);

// A linear layer, with its bias and then its gate or its residual.
struct Product {
  LOCKSTEP_SHARED const float* InputOf(int row) const {
    return input.row(input_rows == nullptr ? row : input_rows[row]);
  }
  // The rows of each expert, if the rows were spread evenly.
  int RowsPerExpert() const { return CeilDivide(output.row_count, matrix.expert_count); }

  Tensor input;
  const int* input_rows = nullptr;  // [row], or null if they are the output's.
  const int* first_rows = nullptr;  // [expert + 1], or null without experts.
  PackedMatrix matrix;
  const float* bias = nullptr;
  Write write = Write::kReplace;
  GateSpec gate;  // If the matrix is gated. The output then has a column for each gate.
  Tensor output;
  Precision precision = Precision::kFp32;
  uint4* narrow_input = nullptr;  // Scratch of NarrowInputSizeBytes, for int8 or 16 bits.
};
// rows.cu: sets `reordered` to the product's inputs, in the order of Matrix::input_order.
void ReorderInputs(Queue& queue, const Product& product, Tensor reordered);
// A tile may read past the last row.
constexpr size_t NarrowInputSizeBytes(int row_count, int input_count) {
  return size_t{2} *
         (size_t{1} * row_count * RoundUp(input_count, kSegmentSize) + 256 * kBlockSize);
}

// A kernel that can compute a Product. All of them give the same bits, and products.h chooses among
// them.
struct ProductKernel {
  const char* name;
  void (*launch)(Queue& queue, const Product& product);
  size_t shared_bytes = 0;  // The shared memory that a block needs, if some GPUs have less.
  bool needs_wgmma = false;
};
// linear.cu and linear_tiles.cu, for Layout::kLanes and, more slowly, kRows.
std::span<const ProductKernel> Fp32RowKernels(const PackedMatrix& matrix);
std::span<const ProductKernel> Fp32TileKernels(const PackedMatrix& matrix);
std::span<const ProductKernel> GroupedRowKernels();  // grouped_rows.cu
// fragment_rows.cu, fragment_tiles.cu and warpgroup_tiles.cu, for Layout::kFragments.
std::span<const ProductKernel> FragmentRowKernels(Precision precision, const PackedMatrix& matrix);
std::span<const ProductKernel> FragmentTileKernels(Precision precision, const PackedMatrix& matrix);
std::span<const ProductKernel> WarpgroupTileKernels(Precision precision,
                                                    const PackedMatrix& matrix);
void NarrowToFragments(Queue& queue, const Product& product);
// linear_ends.cu: the steps before and after cuBLASLt. Rows are padded as the matrix is.
void NarrowForBlas(Queue& queue, const Product& product);
void WriteSums(Queue& queue, const Product& product, const float* sums);

// experts.cu. `ticket` points to a zero, and does so again after the kernel.
void Route(Queue& queue, Tensor logits, const Routes& routes, int* ticket);
// In one launch, a block for each token. `router` multiplies the normed rows by a BF16 matrix that
// is not in Layout::kRows.
void NormAndRoute(Queue& queue, Tensor input, const NormWeights& norm, const Product& router,
                  const Routes& routes, int* ticket);
void Mix(Context context, Tensor outputs, const Routes& routes, Write write, Tensor sums);

// rope_and_store.cu
void RopeAndStoreKv(Context context, const BatchView& batch, const AttentionSpec& spec,
                    Tensor queries, Tensor keys, Tensor values, KvPages pages);

// recurrence.cu
struct Recurrence {
  BatchView batch;
  RecurrentWeights weights;
  Tensor inputs;
  StateSlots slots;
  Tensor output;
  Precision precision;
};
void Recur(Queue& queue, const Recurrence& work);

// attention.cu, fragment_attention.cu and attention_fold.cu. The first three leave partial results
// for the rows that are split, and FoldPartials ends those.
struct Attention {
  BatchView batch;
  AttentionSpec spec;
  const float* sinks;
  Tensor queries;
  KvPages pages;
  Tensor output;
  Precision precision;
  float* partials;  // PartialFloatCount for each.
};
void AttendFused(Queue& queue, const Attention& attention);
void AttendPlainly(Queue& queue, const Attention& attention);
void AttendOnTensorCores(Queue& queue, const Attention& attention);
void FoldPartials(Queue& queue, const Attention& attention);
constexpr size_t PartialFloatCount(size_t query_head_count, int head_size) {
  return query_head_count * (head_size + 2);
}

// sampling.cu and refine.cu split a row of logits into chunks, with one warp for each.
inline constexpr int kChunkTokenCount = 256;
using Rank = unsigned long long;  // A logit and its token: see RankOf.
struct QueryView {
  SamplingQuery query;  // Without its mask, and with its adjustments on the device.
  const uint32_t* mask_words;
  int mask_token_count;
  float* raw_logits;  // [adjustment]: Adjust keeps them for Sample.
};
struct ChunkSummary {
  Rank best;       // The best allowed token, or 0 if there is none.
  Rank base_best;  // The best of the tokens over which logprobs are normalized.
  Rank winner;     // The best with its noise, before top-k and top-p.
  Rank mass;       // Of the allowed tokens, at the temperature.
  Rank base_mass;
};
struct Sampling {
  Tensor logits;
  const QueryView* queries;
  bool needs_masses;     // Whether any row has a temperature or logprobs.
  ChunkSummary* chunks;  // [row, chunk], scratch.
  Choice* choices;
};
void Adjust(Queue& queue, Tensor logits, const QueryView* queries, int max_adjustment_count);
void Sample(Queue& queue, const Sampling& work);

struct ChunkBounds {
  float low;  // The greatest of each end among the allowed tokens.
  float high;
  float input_length;
};
struct Refining {
  Tensor input;
  PackedMatrix head;
  ErrorBounds bounds;
  int estimated_row_count;
  const QueryView* queries;
  ChunkBounds* chunks;  // [row, chunk], scratch.
  Floors* floors;       // [row], scratch.
  Tensor logits;
};
void Refine(Queue& queue, const Refining& work);

}  // namespace lockstep::compute::cuda
