// The tensors of a model's files that have not been taken yet, under the names that transformers
// has for them. Nothing is copied.

#pragma once

#include <string>
#include <vector>

#include "compute_service/checkpoint/stored_tensor.h"

namespace lockstep::compute {

class TensorList {
 public:
  explicit TensorList(StoredTensors tensors) : tensors_(std::move(tensors)) {}

  bool is_gguf() const { return tensors_.is_gguf; }
  const QuantizationConfig& quantization() const { return tensors_.quantization; }
  int64_t taken_size_bytes() const { return taken_size_bytes_; }

  std::string StoredName(const std::string& name) const { return tensors_.stored_name_of(name); }
  // Null if there is no such tensor.
  const StoredTensor* Find(const std::string& name) const;
  absl::StatusOr<StoredTensor> Take(const std::string& name);
  absl::StatusOr<StoredTensor> Take(const std::string& name, const std::vector<int64_t>& shape);
  // Forgets the tensors of a module, such as a linear layer, if there are any.
  void Drop(const std::string& module);

  // A tensor that is left is an error, unless it cannot change what the model computes.
  absl::Status CheckNoneIsLeft() const;

 private:
  std::string_view settings_name() const { return is_gguf() ? "the metadata" : "config.json"; }

  StoredTensors tensors_;
  int64_t taken_size_bytes_ = 0;
};

// An error unless the tensor is in BF16, F16 or F32.
absl::Status CheckIsFloat(const StoredTensor& tensor);

absl::Status CheckTypeName(const StoredTensor& tensor, std::string_view expected);

inline bool IsAllZero(const StoredTensor& tensor) {
  return tensor.bytes.find_first_not_of('\0') == std::string_view::npos;
}

}  // namespace lockstep::compute
