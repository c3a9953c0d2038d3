// A checkpoint's matrix, or a stack of one for each expert, read as rows however it is stored.
// Immutable.

#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "compute_service/backend/device.h"
#include "compute_service/checkpoint/quantized_tensors.h"

namespace lockstep::compute {

// In MXFP4 safetensors, a matrix is stored as two tensors, whose names are the matrix's name with
// these suffixes.
inline constexpr std::string_view kBlocksSuffix = "_blocks";
inline constexpr std::string_view kScalesSuffix = "_scales";

struct MatrixShape {
  int output_count = 0;
  int input_count = 0;
  std::optional<int> expert_count;  // Set for a stack of experts.
  bool transposed = false;          // Stored as [input, output], unless it is in MXFP4.

  std::vector<int64_t> OfFloats() const;  // [expert, output, input]
  std::vector<int64_t> OfBlocks() const;  // [expert, output, block, kMxfp4BlockSizeBytes]
  std::vector<int64_t> OfScales() const;  // [expert, output, block]
};

struct StoredMatrix {
  using Reader = absl::FunctionRef<absl::Status(WeightRows rows, int expert, int first_output)>;

  std::string name;
  MatrixShape shape;
  StoredTensor values;                 // In a quantized format, the blocks.
  std::optional<StoredTensor> scales;  // In MXFP4 safetensors alone.
  // In other quantized safetensors, the blocks are made from these. `values` then has the matrix's
  // type and shape, but the bytes of the codes.
  std::shared_ptr<const QuantizedTensors> parts;
  // If set, the rows come in runs of these sizes, over and over, and the layer has all the first
  // runs before all the second ones, and so on. Qwen3.5 stores each head's query beside its gate.
  std::vector<int> repeated_parts;

  struct Placement {
    int first_output;
    int row_count;
  };
  // Where the layer has a stored row, and how many rows from there on keep their order.
  Placement PlacementOf(int row) const;

  BlockForm block_form() const { return parts ? parts->form : BlockForm(); }
  std::span<const int> input_order() const {
    return parts ? parts->input_order : std::span<const int>();
  }

  // Passes the rows on in order, a few megabytes of one expert at a time, and keeps none of them
  // resident. A piece starts at an even output. Stops at the first error; a scale that is not
  // finite is one.
  absl::Status ReadInPieces(Reader read) const;
};

// A run of `count` items is stored with its two halves interleaved. Returns where item `index` of a
// series of such runs is stored.
constexpr size_t InterleavedIndex(size_t index, size_t count) {
  const size_t within = index % count;
  return index - within + (2 * within < count ? 2 * within : 2 * within - count + 1);
}

// `bytes` is [row_count, column], of a type that is not quantized.
std::string Transposed(std::string_view bytes, NumberType type, size_t row_count);

}  // namespace lockstep::compute
