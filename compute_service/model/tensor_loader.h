// Streams a checkpoint's tensors onto a device, and hashes them in the order of the calls. At no
// time is more than a piece of a matrix in memory twice. Not thread-safe.
//
// Matrices keep their stored type, and the rest becomes FP32. In the 16-bit modes all but MXFP4 are
// first rounded to that type, unless it would overflow. In the tensor-core modes, matrices hold
// operands in BF16 or MXFP4.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "common/base/hash.h"
#include "compute_service/backend/device.h"
#include "compute_service/backend/operand_weights.h"
#include "compute_service/checkpoint/tensor_reader.h"

namespace lockstep::compute {

class TensorLoader {
 public:
  enum class Use { kPlain, kGated };

  // The hash starts with `settings`. `device` must outlive this.
  TensorLoader(std::string_view settings, Precision precision, Device& device);

  std::string Hash() const { return hasher_.Hex(); }
  // What LinearWeights::rest points to.
  const std::vector<std::shared_ptr<const LinearWeights>>& later_parts() const {
    return later_parts_;
  }

  absl::StatusOr<LinearWeights> LoadLinear(const StoredLinear& stored, Use use = Use::kPlain);
  std::vector<float> Read(const StoredTensor& tensor);
  absl::StatusOr<const float*> Upload(std::span<const float> values);

 private:
  void HashShape(const StoredTensor& tensor);
  absl::Status Read(const StoredMatrix& matrix, NumberType type,
                    absl::FunctionRef<void(WeightRows)> use);
  std::vector<float> ReadBiases(const StoredLinear& stored, int output_count);
  absl::StatusOr<const int*> LoadInputOrder(const StoredLinear& stored);
  void UploadDeinterleaved(WeightRows rows, int expert, int first_output, const Matrix& matrix);

  const Precision precision_;
  Device& device_;
  FastHasher hasher_;
  std::string values_;
  std::string scales_;
  OperandWeights operands_;
  std::vector<std::shared_ptr<const LinearWeights>> later_parts_;
};

}  // namespace lockstep::compute
