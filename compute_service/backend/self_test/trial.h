// Gives a test case its random inputs on one device, and collects all that it leaves there. The
// same seed gives the same inputs on every device. Not thread-safe.

#pragma once

#include <functional>
#include <random>
#include <vector>

#include "compute_service/backend/device.h"

namespace lockstep::compute {

inline constexpr auto kGpuNan = std::bit_cast<float>(0x7FFFFFFF);  // The NaN that a GPU produces.

class Trial {
 public:
  using Case = std::function<absl::Status(Trial&)>;

  // `device` must outlive the result. No case may take more than `float_count` floats.
  static absl::StatusOr<Trial> Create(Device& device, Precision precision, size_t float_count);

  // Returns every tensor that the case made, with its padding, and what it noted.
  absl::StatusOr<std::vector<float>> Run(const Case& run, uint64_t seed);

  Precision precision() const { return precision_; }
  Device& device() { return *device_; }
  Ops& ops() { return device_->ops(); }

  // Both ends included.
  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }
  float OneOf(std::initializer_list<float> values) {
    return values.begin()[random_() % values.size()];
  }
  // Within (-bound, bound), and rounded to the precision.
  std::vector<float> Floats(size_t count, float bound);

  // NaN follows each row, to catch a kernel that reads or writes past it.
  Tensor TensorOf(std::span<const float> values, int column_count);
  Tensor RandomTensor(int row_count, int column_count, float bound = 2);
  // Makes the next tensor start at a multiple of 16 bytes.
  void Align() { RandomTensor(1, 4 + static_cast<int>((5 - front_count_ % 4) % 4)); }
  // Allocates memory with all bits set, which is not collected for comparison. It is for data that
  // each back end lays out differently.
  float* Private(size_t count);
  Tensor PrivateTensor(int row_count, int column_count);
  absl::StatusOr<Matrix> RandomMatrix(const Matrix& shape);
  // For Matrix::input_order.
  const int* RandomOrders(int expert_count, int input_count);
  // `values` is [output, input], and the type is one of floats.
  absl::StatusOr<Matrix> MatrixOf(const Matrix& shape, std::span<const float> values);

  void Note(float value) { noted_.push_back(value); }

 private:
  Trial(Device& device, Precision precision, std::span<float> memory)
      : device_(&device), precision_(precision), memory_(memory) {}

  void CheckRoom() const;
  void Fill(const Matrix& matrix, int expert, WeightRows rows);

  Device* device_;
  Precision precision_;
  std::span<float> memory_;  // Tensors take it from the front, and private arrays from the back.
  size_t front_count_ = 0;
  size_t back_count_ = 0;
  std::vector<float> noted_;
  std::mt19937_64 random_;
};

}  // namespace lockstep::compute
