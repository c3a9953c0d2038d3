#include "compute_service/backend/self_test/trial.h"

#include <cstdlib>

#include "common/base/rounding.h"
#include "compute_service/backend/operand_weights.h"
#include "compute_service/backend/self_test/random_blocks.h"

namespace lockstep::compute {
namespace {

constexpr auto kPoison = std::bit_cast<float>(~0U);
constexpr size_t kAlignmentCount = 64;

}  // namespace

absl::StatusOr<Trial> Trial::Create(Device& device, Precision precision, size_t float_count) {
  float_count = RoundUp(float_count, kAlignmentCount);
  ASSIGN_OR_RETURN(float* memory, device.Allocate<float>(float_count));
  return Trial(device, precision, {memory, float_count});
}

absl::StatusOr<std::vector<float>> Trial::Run(const Case& run, uint64_t seed) {
  random_.seed(seed);
  front_count_ = back_count_ = 0;
  noted_.clear();
  RETURN_IF_ERROR(run(*this));
  std::vector<float> values(front_count_);
  RETURN_IF_ERROR(device_->Download(memory_.data(), values));
  values.insert(values.end(), noted_.begin(), noted_.end());
  return values;
}

void Trial::CheckRoom() const {
  if (front_count_ + back_count_ <= memory_.size()) return;
  fmt::print(stderr, "bug: a case of the self-test needs more than {} floats\n", memory_.size());
  std::abort();
}

std::vector<float> Trial::Floats(size_t count, float bound) {
  std::vector<float> values(count);
  for (float& value : values) {
    value =
        RoundTo(precision_, static_cast<float>(Between(-(1 << 23), 1 << 23)) * 0x1p-23f * bound);
  }
  return values;
}

Tensor Trial::TensorOf(std::span<const float> values, int column_count) {
  const Tensor tensor = {memory_.data() + front_count_,
                         static_cast<int>(values.size()) / column_count, column_count,
                         column_count + size_t{3}};
  std::vector<float> padded(tensor.row_count * tensor.row_stride, kPoison);
  for (size_t i = 0; i < values.size(); ++i) {
    padded[i / column_count * tensor.row_stride + i % column_count] = values[i];
  }
  front_count_ += padded.size();
  CheckRoom();
  device_->Upload(padded, tensor.data);
  return tensor;
}

Tensor Trial::RandomTensor(int row_count, int column_count, float bound) {
  return TensorOf(Floats(size_t{1} * row_count * column_count, bound), column_count);
}

float* Trial::Private(size_t count) {
  back_count_ += RoundUp(count, kAlignmentCount);
  CheckRoom();
  float* data = memory_.last(back_count_).data();
  device_->Upload(std::vector(count, kPoison), data);
  return data;
}

Tensor Trial::PrivateTensor(int row_count, int column_count) {
  const size_t stride = column_count;
  return {Private(row_count * stride), row_count, column_count, stride};
}

void Trial::Fill(const Matrix& matrix, int expert, WeightRows rows) {
  OperandWeights operands;
  if (SumsAsTensorCores(precision_)) rows = operands.Of(matrix.type, rows);
  const int split = rows.count / 3;  // In two parts, as stacked layers arrive.
  device_->UploadRows(rows.Rows(split, rows.count - split), expert, split, matrix);
  device_->UploadRows(rows.Rows(0, split), expert, 0, matrix);
}

const int* Trial::RandomOrders(int expert_count, int input_count) {
  std::vector<int> orders(size_t{1} * expert_count * input_count);
  for (int& column : orders) column = Between(0, input_count - 1);
  auto* data = reinterpret_cast<int*>(Private(orders.size()));
  device_->Upload(orders, data);
  return data;
}

absl::StatusOr<Matrix> Trial::MatrixOf(const Matrix& shape, std::span<const float> values) {
  ASSIGN_OR_RETURN(const Matrix matrix, device_->AllocateMatrix(shape));
  Fill(matrix, 0, {shape.output_count, NarrowedTo(shape.type, values)});
  return matrix;
}

absl::StatusOr<Matrix> Trial::RandomMatrix(const Matrix& shape) {
  ASSIGN_OR_RETURN(const Matrix matrix, device_->AllocateMatrix(shape));
  const size_t count = size_t{1} * shape.output_count * shape.input_count;
  for (int expert = 0; expert < shape.expert_count; ++expert) {
    std::string values;
    std::string scales;
    if (shape.type == NumberType::kMxfp4) {
      for (size_t i = 0; i < count / 2; ++i) values += static_cast<char>(random_());
      for (size_t i = 0; i < count / kMxfp4BlockSize; ++i) {
        // The first row has the least scales, whose products are subnormal.
        const bool is_first = i * kMxfp4BlockSize < static_cast<size_t>(shape.input_count);
        scales += static_cast<char>(is_first ? Between(0, 1) : Between(120, 128));
      }
    } else if (shape.format().is_grouped()) {
      values = RandomBlocks(shape.type, shape.block_form, count, 2, random_);
    } else if (shape.type == NumberType::kInt8) {
      for (size_t i = 0; i < count; ++i) values += static_cast<char>(random_());
    } else {
      std::vector<float> floats = Floats(count, 1);
      for (int i = 0; i < shape.input_count; ++i) floats[i] *= 0x1p-128f;
      values = NarrowedTo(shape.type, floats);
    }
    Fill(matrix, expert, {shape.output_count, values, scales});
  }
  return matrix;
}

}  // namespace lockstep::compute
