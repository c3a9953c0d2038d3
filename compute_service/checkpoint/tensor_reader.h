// Takes a model's tensors out of its files' list, and checks their shapes and types. After an error
// it returns empty tensors and keeps the first error, which Finish returns. Nothing is copied.

#pragma once

#include <string>
#include <vector>

#include "compute_service/checkpoint/stored_matrix.h"

namespace lockstep::compute {

// Linear layers that share an input, and are stacked into one. Only in GGUF may their types differ.
struct StoredLinear {
  std::vector<StoredMatrix> weights;  // Their rows, one after another, are [expert, output].
  std::vector<StoredTensor> biases;   // One for each matrix, or empty.
  int expert_count = 1;
  bool interleaved = false;  // Each expert's even rows belong before its odd ones.
};

// The sums over all the tensors of a model.
struct TensorTotals {
  int64_t parameter_count = 0;
  int64_t size_bytes = 0;
  bool is_quantized = false;       // Some matrix is quantized.
  bool has_int8_products = false;  // Some matrix's format supports int8 products.
  bool is_gguf = false;
  bool has_mixed_linear = false;           // The matrices of some StoredLinear differ in type.
  std::optional<NumberType> grouped_type;  // The format of some group-quantized matrix.
};

class TensorReader {
 public:
  // A linear layer, named without its ".weight" or ".bias".
  struct Projection {
    std::string name;
    int output_count;
  };

  explicit TensorReader(StoredTensors tensors) : tensors_(std::move(tensors)) {}

  bool Has(const std::string& name) const {
    return tensors_.by_name.contains(StoredName(name)) || HasInMxfp4(name);
  }
  bool is_gguf() const { return tensors_.is_gguf(); }

  // A tensor of floats, such as a norm's weights.
  StoredTensor Take(const std::string& name, const std::vector<int64_t>& shape);
  // The embedding or the head, which may be in any format but MXFP4.
  StoredLinear TakeTable(const std::string& name, const MatrixShape& shape);
  // Adds a matrix, which may be quantized, to `linear`. An empty `bias_name` means no bias.
  void TakeInto(StoredLinear& linear, const std::string& name, const MatrixShape& shape,
                const std::string& bias_name = "");
  StoredLinear TakeLinear(const std::vector<Projection>& projections, int input_count, bool biased);
  // Linear layers that are each stored as a stack of experts. `shape` is that of each stack.
  StoredLinear TakeExpertStacks(const std::vector<std::string>& names, const MatrixShape& shape,
                                bool biased);

  bool ok() const { return status_.ok(); }
  // A tensor that was not taken is an error.
  absl::StatusOr<TensorTotals> Finish();

 private:
  std::string StoredName(const std::string& name) const {
    return is_gguf() ? tensors_.gguf_name_of(name) : name;
  }
  std::string_view settings_name() const { return is_gguf() ? "the metadata" : "config.json"; }
  bool HasInMxfp4(const std::string& name) const;
  StoredTensor TakeOfAnyType(const std::string& name, const std::vector<int64_t>& shape);
  StoredMatrix TakeMatrix(const std::string& name, const MatrixShape& shape);

  StoredTensors tensors_;
  absl::Status status_;
  TensorTotals totals_;
};

}  // namespace lockstep::compute
