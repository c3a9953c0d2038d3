// For comparing each operation with its scalar definition, bit for bit, through the Device
// interface alone, on each instruction set and with one thread and several.

#pragma once

#include <gmock/gmock.h>

#include <algorithm>

#include "compute_service/backend/cpu/cpu_device.h"
#include "tests/support/random.h"

namespace lockstep::compute {

inline constexpr int kMaxLogitCount = 5003;
inline constexpr float kPoison = std::numeric_limits<float>::quiet_NaN();

inline std::span<float> RowOf(Tensor tensor, int row) {
  return {tensor.row(row), static_cast<size_t>(tensor.column_count)};
}

inline std::vector<float> ValuesOf(Tensor tensor) {
  std::vector<float> values;
  for (int row = 0; row < tensor.row_count; ++row) {
    values.insert(values.end(), tensor.row(row), tensor.row(row) + tensor.column_count);
  }
  return values;
}

// The bits of a NaN differ between processors.
inline testing::AssertionResult SameBits(std::span<const float> actual,
                                         std::span<const float> expected) {
  for (size_t i = 0; i < expected.size(); ++i) {
    if (std::isnan(actual[i]) && std::isnan(expected[i])) continue;
    if (std::bit_cast<uint32_t>(actual[i]) != std::bit_cast<uint32_t>(expected[i])) {
      return testing::AssertionFailure()
             << fmt::format("element {} is {}, not {}", i, actual[i], expected[i]);
    }
  }
  return testing::AssertionSuccess();
}

class OpsTest : public testing::TestWithParam<std::tuple<std::string, int>> {
 protected:
  // Poison follows each row, to catch a kernel that reads or writes past it.
  Tensor RandomTensor(int row_count, int column_count, float bound = 2) {
    const size_t stride = column_count + 3;
    const Tensor tensor = {*device_->Allocate<float>(row_count * stride), row_count, column_count,
                           stride};
    std::fill_n(tensor.data, row_count * stride, kPoison);
    for (int row = 0; row < row_count; ++row)
      device_->Upload(random_.Floats(column_count, bound), tensor.row(row));
    tensors_.push_back(tensor);
    return tensor;
  }

  void TearDown() override {
    for (const Tensor& tensor : tensors_) {
      for (const float value : ValuesOf(tensor.Columns(tensor.column_count, 3)))
        ASSERT_TRUE(std::isnan(value));
    }
  }

  static std::unique_ptr<Device> CreateDevice(const DeviceSpec& spec) {
    return *CreateCpuDevice({std::get<0>(GetParam()), std::get<1>(GetParam())}, spec);
  }

  // `rows` is [output, input].
  static Matrix MatrixOf(Device& device, NumberType type, std::span<const float> rows,
                         int output_count) {
    const int input_count = static_cast<int>(rows.size()) / output_count;
    const Matrix matrix = *device.AllocateMatrix({nullptr, type, output_count, input_count});
    device.UploadRows({output_count, NarrowedTo(type, rows)}, 0, 0, matrix);
    return matrix;
  }

  // Stores keys and values as they are, through a rope that turns nothing.
  void StoreKv(Ops& ops, std::span<const compute::Run> runs, const AttentionSpec& spec, Tensor keys,
               Tensor values, KvPages pages) {
    std::vector<float> rope(keys.row_count * spec.head_size);
    for (size_t i = 0; i < rope.size(); ++i) rope[i] = 2 * i / spec.head_size % 2 == 0 ? 1 : 0;
    ops.RopeAndStoreKv({.runs = runs, .rope = rope}, spec,
                       RandomTensor(keys.row_count, spec.head_size), keys, values, pages);
  }

  Random random_{7};
  std::unique_ptr<Device> device_ = CreateDevice({.max_logit_count = kMaxLogitCount});
  Ops& ops_ = device_->ops();
  std::vector<Tensor> tensors_;
};

inline auto EachIsaAndThreadCount() {
  return testing::Combine(testing::ValuesIn(SupportedIsas()), testing::Values(1, 3));
}

inline std::string NameOfCase(const testing::TestParamInfo<OpsTest::ParamType>& each) {
  return fmt::format("{}_{}", std::get<0>(each.param), std::get<1>(each.param));
}

}  // namespace lockstep::compute
