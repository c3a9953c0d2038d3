// The kernels for group-quantized weights against their scalar definition.

#include "compute_service/numerics/grouped_weights.h"
#include "tests/compute_service/backend/ops_fixture.h"

namespace lockstep::compute {
namespace {

class GroupedTest : public OpsTest {
 protected:
  struct Stored {
    Matrix matrix;
    std::vector<std::vector<WeightGroup>> rows;
  };

  static std::vector<NumberType> GroupedTypes() {
    std::vector<NumberType> types = AllNumberTypes();
    std::erase_if(types, [](NumberType type) { return !FormatOf(type).is_grouped(); });
    return types;
  }

  std::unique_ptr<Device> DeviceFor(Precision precision, bool allows_dot_products = true) {
    return *CreateCpuDevice({std::get<0>(GetParam()), std::get<1>(GetParam()), allows_dot_products},
                            {.precision = precision, .max_row_count = 60, .max_input_count = 544});
  }

  // Every bit is random, but for the scales, which are finite. The first rows are filled with one
  // byte each, so that they have the extreme codes.
  Stored RandomWeights(Device& device, NumberType type, int output_count, int input_count) {
    const WeightFormat format = FormatOf(type);
    Stored stored = {*device.AllocateMatrix({nullptr, type, output_count, input_count})};
    std::string all;
    for (int output = 0; output < output_count; ++output) {
      std::string row(input_count / format.block_size * format.gguf_block_size_bytes, '\0');
      for (char& byte : row) {
        constexpr std::array kFillers = {0x00, 0xFF, 0x7F, 0x80};
        byte = static_cast<char>(output < 4 ? kFillers[output] : random_.Between(0, 255));
      }
      for (size_t at = format.coding.scale_position_bytes; at < row.size();
           at += format.gguf_block_size_bytes) {
        const std::array halves = {RoundToFp16(random_.Within(output % 2 == 0 ? 0.1f : 1e-5f)),
                                   RoundToFp16(random_.Within(0.1f))};
        std::memcpy(&row[at], halves.data(), format.coding.has_offsets ? 4 : 2);
      }
      stored.rows.push_back(DecodeGroups(type, row));
      all += row;
    }
    device.UploadRows({output_count, all}, 0, 0, stored.matrix);
    return stored;
  }

  // Checks a linear layer with a bias and a residual, whose outputs are those of `parts` in turn.
  void CheckLinear(Device& device, Precision precision, const std::vector<Stored>& parts,
                   int row_count) {
    const Tensor input = RandomTensor(row_count, parts[0].matrix.input_count);
    if (row_count > 4) {
      std::ranges::fill(RowOf(input, 0), 3);  // The largest integer sums.
      std::ranges::fill(RowOf(input, 1), -3);
      std::fill_n(input.row(2), 32, 0);
      std::fill_n(input.row(2) + 32, 32, 1e-42f);
      input.row(3)[40] = kInfinity;
    }
    std::vector<LinearWeights> weights(parts.size());
    int output_count = 0;
    for (size_t i = 0; i < parts.size(); ++i) {
      weights[i] = {parts[i].matrix, RandomTensor(1, parts[i].matrix.output_count).data,
                    i + 1 < parts.size() ? &weights[i + 1] : nullptr};
      output_count += parts[i].matrix.output_count;
    }
    const Tensor output = RandomTensor(row_count, output_count);
    std::vector<float> expected = ValuesOf(output);
    auto next = expected.begin();
    for (int row = 0; row < row_count; ++row) {
      for (size_t i = 0; i < parts.size(); ++i) {
        for (size_t own = 0; own < parts[i].rows.size(); ++own, ++next) {
          *next = LinearOutput(precision, RowOf(input, row), parts[i].rows[own],
                               weights[i].bias[own], *next);
        }
      }
    }
    device.ops().Linear(input, weights[0], Write::kAdd, output);
    EXPECT_TRUE(SameBits(ValuesOf(output), expected))
        << FormatOf(parts[0].matrix.type).name << ", " << row_count << " rows";
  }
};

TEST_P(GroupedTest, EveryFormatEqualsItsDefinitionWithAndWithoutDotProducts) {
  for (const auto& [precision, allows_dot_products] :
       {std::pair(Precision::kFp32, true), {Precision::kInt8, true}, {Precision::kInt8, false}}) {
    const std::unique_ptr<Device> device = DeviceFor(precision, allows_dot_products);
    for (const NumberType type : GroupedTypes()) {
      const int input_count = FormatOf(type).block_size == 32 ? 544 : 512;
      for (const auto& [row_count, output_count] : {std::pair(1, 301), {7, 37}, {53, 5}}) {
        CheckLinear(*device, precision, {RandomWeights(*device, type, output_count, input_count)},
                    row_count);
      }
    }
  }
}

TEST_P(GroupedTest, TheOutputsOfOneLayerMayHaveDifferentFormats) {
  const std::unique_ptr<Device> device = DeviceFor(Precision::kInt8);
  const std::vector<Stored> parts = {RandomWeights(*device, NumberType::kQ4K, 35, 256),
                                     RandomWeights(*device, NumberType::kQ80, 9, 256),
                                     RandomWeights(*device, NumberType::kQ6K, 70, 256)};
  for (const int row_count : {1, 50}) CheckLinear(*device, Precision::kInt8, parts, row_count);
}

TEST_P(GroupedTest, AnEmbeddingGivesTheDecodedWeights) {
  for (const NumberType type : GroupedTypes()) {
    const int width = FormatOf(type).block_size == 32 ? 544 : 512;
    const Stored table = RandomWeights(*device_, type, 45, width);
    const std::vector<TokenId> tokens = {44, 0, 31, 32, 7};
    const Tensor output = RandomTensor(5, width);
    ops_.Embed({.tokens = tokens}, table.matrix, output);
    std::vector<float> expected;
    for (const TokenId token : tokens) {
      for (const WeightGroup& group : table.rows[token]) {
        for (int i = 0; i < group.size; ++i) expected.push_back(group[i]);
      }
    }
    EXPECT_TRUE(SameBits(ValuesOf(output), expected)) << FormatOf(type).name;
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, GroupedTest, EachIsaAndThreadCount(), NameOfCase);

}  // namespace
}  // namespace lockstep::compute
