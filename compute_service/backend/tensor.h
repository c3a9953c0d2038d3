// Views of what a Device holds. They own nothing, and only that device may read through them.

#pragma once

#include <cstddef>
#include <string_view>

#include "compute_service/numerics/experts.h"
#include "compute_service/numerics/weight_formats.h"

namespace lockstep::compute {

// FP32 activations, [row, column].
struct Tensor {
  float* data = nullptr;
  int row_count = 0;
  int column_count = 0;
  size_t row_stride = 0;  // In elements.

  LOCKSTEP_SHARED float* row(int index) const { return data + index * row_stride; }

  LOCKSTEP_SHARED Tensor Rows(int first, int count) const {
    return {row(first), count, column_count, row_stride};
  }
  Tensor Columns(int first, int count) const {
    return {data + first, row_count, count, row_stride};
  }
};

// Weights as the checkpoint stores them, [expert, output, input], in a layout private to the back
// end. In a quantized format the inputs are whole blocks.
struct Matrix {
  WeightFormat format() const { return FormatOf(type, block_form); }

  void* data = nullptr;
  NumberType type = NumberType::kFp32;
  int output_count = 0;
  int input_count = 0;
  int expert_count = 1;
  // The first half of the outputs are gates and the second their factors. Only the gated operations
  // take such a matrix, so a back end may lay each gate beside its factor.
  bool is_gated = false;
  BlockForm block_form;
  // [expert, input], or null: the column of the input that each column of weights meets. It is for
  // weights whose columns were sorted to bring each group together.
  const int* input_order = nullptr;
  bool is_packed = false;  // See Device::Compress.
};

// Whole rows of a matrix as a checkpoint stores them, [output, input]. They need not be aligned.
struct WeightRows {
  int count = 0;
  std::string_view values;  // In MXFP4, the codes. If group-quantized, the blocks.
  std::string_view scales;  // In MXFP4 alone.

  WeightRows Rows(int first, int row_count) const {
    const auto part = [&](std::string_view all) {
      return all.substr(all.size() / count * first, all.size() / count * row_count);
    };
    return {row_count, part(values), part(scales)};
  }
};

struct LinearWeights {
  // Calls visit(part, its columns of `output`) for each part. `output` may be narrower than the
  // last part.
  template <typename Visit>
  void ForEachPart(Tensor output, Visit visit) const {
    const LinearWeights* part = this;
    for (; part->rest != nullptr; part = part->rest) {
      const int count = part->matrix.output_count;
      visit(*part, output.Columns(0, count));
      output = output.Columns(count, output.column_count - count);
    }
    visit(*part, output);
  }

  Matrix matrix;
  const float* bias = nullptr;  // [expert, output], or null.
  // The outputs that follow the matrix's, if their weights have another format. No part of such a
  // layer is_gated, even if the layer is.
  const LinearWeights* rest = nullptr;
};

// The experts that a pass's tokens have chosen. The experts' own tensors have a row for
// each choice, grouped by expert.
struct Routes {
  RoutingSpec spec;
  int* rows = nullptr;        // [token, choice], each token's choices sorted by expert id.
  float* weights = nullptr;   // [token, choice]
  int* first_rows = nullptr;  // [expert + 1]
  int* tokens = nullptr;      // [row]: the token that each row belongs to.
};

struct NormWeights {
  const float* scales = nullptr;  // [size]
  int size = 0;
  float epsilon = 0;
};

inline constexpr int kPageTokenCount = 32;
inline constexpr int kMaxFusedHeadSize = 512;
inline constexpr int kMaxHeadSize = 1024;

// One head's keys and values in one page, with their scales.
constexpr size_t KvHeadSizeBytes(KvType type, int head_size) {
  const size_t size = head_size;
  const size_t token_bytes =
      type == KvType::kInt8 ? size + sizeof(float) : size * (type == KvType::kBf16 ? 2 : 4);
  return 2 * token_bytes * kPageTokenCount;
}

// One layer's keys and values. A page has KvHeadSizeBytes for each KV head, in an order private to
// the back end. In the tensor-core modes the type is BF16, and the pages must start as zeros: a
// slot that was never written is multiplied by a weight of zero.
struct KvPages {
  std::byte* data = nullptr;
  size_t page_stride_bytes = 0;
  KvType type = KvType::kFp32;
};

}  // namespace lockstep::compute
