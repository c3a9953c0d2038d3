// Takes a model's tensors out of its files' list, and checks their shapes and types. After an error
// it returns empty tensors and keeps the first error, which Finish returns. Nothing is copied.

#pragma once

#include <set>
#include <string>
#include <vector>

#include "compute_service/checkpoint/stored_matrix.h"
#include "compute_service/checkpoint/tensor_list.h"

namespace lockstep::compute {

// Linear layers that share an input, and are stacked into one. Their formats may differ.
struct StoredLinear {
  std::vector<StoredMatrix> weights;  // Their rows, one after another, are [expert, output].
  std::vector<StoredTensor> biases;   // One for each matrix, or empty.
  int expert_count = 1;
  bool interleaved = false;  // Each expert's even rows belong before its odd ones.
};

// The sums over all the tensors of a model.
struct TensorTotals {
  int64_t parameter_count = 0;
  int64_t size_bytes = 0;  // As in the files, but group-quantized matrices as in memory.
  std::set<NumberType> matrix_types;
  bool is_gguf = false;
};

class TensorReader {
 public:
  // A linear layer, named without its ".weight" or ".bias".
  struct Projection {
    std::string name;
    int output_count;
    std::vector<int> repeated_parts;  // As in StoredMatrix.
  };

  explicit TensorReader(StoredTensors tensors) : tensors_(std::move(tensors)) {}

  // A matrix counts under its name as floats, however it is stored.
  bool Has(const std::string& name) const;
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

  void Drop(const std::string& module) { tensors_.Drop(module); }

  bool ok() const { return status_.ok(); }
  // A tensor that was not taken is an error.
  absl::StatusOr<TensorTotals> Finish();

 private:
  bool HasInMxfp4(const std::string& name) const;
  // The name that a quantized matrix's tensors share, or else nothing.
  std::optional<std::string> QuantizedLayerOf(const std::string& name) const;
  absl::StatusOr<StoredTensor> TakeFloats(const std::string& name,
                                          const std::vector<int64_t>& shape);
  absl::StatusOr<StoredMatrix> TakeMxfp4(const std::string& name, const MatrixShape& shape);
  absl::StatusOr<StoredMatrix> TakeMatrix(const std::string& name, const MatrixShape& shape);
  // Keeps the error, if it is the first.
  template <typename T>
  T ValueOrEmpty(absl::StatusOr<T> result) {
    status_.Update(result.status());
    return std::move(result).value_or(T());
  }

  TensorList tensors_;
  absl::Status status_;
  TensorTotals totals_;
};

}  // namespace lockstep::compute
