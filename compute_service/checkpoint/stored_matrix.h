// A checkpoint's matrix, or a stack of one for each expert, read as rows however it is stored.
// Immutable.

#pragma once

#include <optional>
#include <string>
#include <string_view>

#include "absl/functional/function_ref.h"
#include "compute_service/backend/device.h"
#include "compute_service/checkpoint/stored_tensor.h"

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

  // Passes the rows on in order, a few megabytes of one expert at a time, and keeps none of them
  // resident. A piece starts at an even output. Stops at the first error; a scale that is not
  // finite is one.
  absl::Status ReadInPieces(Reader read) const;
};

// `bytes` is [row_count, column], of a type that is not quantized.
std::string Transposed(std::string_view bytes, NumberType type, size_t row_count);

}  // namespace lockstep::compute
