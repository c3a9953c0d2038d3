// The launches of all kernels. Pointers are the device's. Each kernel equals its definition in
// numerics/ bit for bit, and rounds what it writes to `precision`.

#pragma once

#include "compute_service/backend/cuda/packed.h"
#include "compute_service/backend/ops.h"
#include "compute_service/numerics/estimates.h"

namespace lockstep::compute::cuda {

// A Batch. Tables are named by where they start among `pages`.
struct BatchView {
  LOCKSTEP_SHARED const int* PagesOf(const AttentionSpec& spec, int row) const {
    return pages + (spec.window_token_count == 0 ? tables : window_tables)[row];
  }

  int row_count = 0;
  int run_count = 0;
  int max_block_count = 0;          // Of attention: no sequence has more.
  const int* first_rows = nullptr;  // [run + 1]
  const TokenId* tokens = nullptr;  // [row], as are the next three.
  const int* positions = nullptr;
  const int* tables = nullptr;
  const int* window_tables = nullptr;
  const float* rope = nullptr;
  const int* pages = nullptr;
};

struct Context {
  Queue& queue;
  Precision precision;
};

// weights.cu
struct StoredRows {
  int count = 0;
  const void* values = nullptr;  // Aligned.
  const uint8_t* scales = nullptr;
};
void Pack(Queue& queue, StoredRows rows, int expert, int first_output, const PackedMatrix& matrix);
void Embed(Queue& queue, const BatchView& batch, const PackedMatrix& table, Tensor output);
// Reads all of `memory` as fast as the GPU can. It writes to it only if it holds other than zeros.
void ReadAll(Queue& queue, uint4* memory, size_t count);

// rows.cu
void RmsNorm(Context context, Tensor input, const NormWeights& norm, Tensor output);
void Rope(Context context, const BatchView& batch, int head_size, Tensor heads);
void Gate(Context context, const GateSpec& spec, Tensor gate, Tensor up);
void SelectRows(Queue& queue, Tensor input, const int* rows, Tensor output);

// experts.cu
void Route(Queue& queue, Tensor logits, const Routes& routes);
void Dispatch(Queue& queue, Tensor input, const Routes& routes, Tensor output);
void Mix(Context context, Tensor outputs, const Routes& routes, Tensor residual);

struct Product {
  Tensor input;
  const int* first_rows;  // [expert + 1], or null without experts.
  PackedMatrix matrix;
  const float* bias;
  Write write;
  Tensor output;
  Precision precision;
};
// A row of the input in int8 or in 16 bits takes less than this.
constexpr size_t NarrowRowSizeBytes(int input_count) {
  return size_t{2} * RoundUp(input_count, kSegmentSize);
}
// linear.cu, for Layout::kLanes and, more slowly, kRows; and linear_int8.cu, for kFragments.
void MultiplyInFp32(Queue& queue, const Product& product);
void MultiplyInInt8(Queue& queue, const Product& product, void* narrow_input);
// linear_ends.cu: the steps before and after cuBLASLt. Rows are padded as the matrix is.
void NarrowInput(Queue& queue, const Product& product, void* narrow_input);
void WriteSums(Queue& queue, const Product& product, const float* sums);

// store_kv.cu and attention.cu
struct Attention {
  BatchView batch;
  AttentionSpec spec;
  const float* sinks;
  Tensor queries;
  KvPages pages;
  Tensor output;
  Precision precision;
};
void StoreKv(Queue& queue, const BatchView& batch, const AttentionSpec& spec, Tensor keys,
             Tensor values, KvPages pages);
// Decoding gives each block of positions to its own multiprocessor, for as many rows at a time as
// `scratch` has room for.
void AttendFused(Queue& queue, const Attention& attention, std::span<float> scratch);
void AttendPlainly(Queue& queue, const Attention& attention);
constexpr size_t AttentionScratchCount(size_t query_count, int block_count, int head_size) {
  return query_count * block_count * (head_size + 2);
}

// sampling.cu
struct QueryView {
  SamplingQuery query;  // Without its mask, and with its adjustments on the device.
  const uint32_t* mask_words;
  int mask_token_count;
  float* raw_logits;  // [adjustment]: Adjust keeps them for Sample.
};
void Adjust(Queue& queue, Tensor logits, const QueryView* queries, int max_adjustment_count);
void Sample(Queue& queue, Tensor logits, const QueryView* queries, Choice* choices);

// refine.cu
struct RowFloors {
  Floors floors;
  float input_length;
};
struct Refining {
  Tensor input;
  PackedMatrix head;
  ErrorBounds bounds;
  int estimated_row_count;
  const QueryView* queries;
  RowFloors* found;  // [row], scratch.
  Tensor logits;
};
void Refine(Queue& queue, const Refining& work);

}  // namespace lockstep::compute::cuda
