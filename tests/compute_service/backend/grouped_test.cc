// The kernels for group-quantized weights against their scalar definition.

#include "compute_service/backend/self_test/random_blocks.h"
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

  struct Format {
    NumberType type;
    BlockForm form;
  };

  // Those of safetensors come with every size of a block and every type of a scale.
  static std::vector<Format> AllFormats() {
    using enum NumberType;
    std::vector<Format> formats;
    for (const NumberType type : AllGroupedTypes()) {
      if (FormatOf(type).gguf_id >= 0) {
        formats.push_back({type});
        continue;
      }
      for (const BlockForm form : {BlockForm{32, kBf16}, {64, kFp32}, {128, kFp16}, {256, kBf16}}) {
        formats.push_back(
            {type, type == kNvfp4 ? BlockForm{form.size, kFp32, form.size % 128 == 0} : form});
      }
    }
    return formats;
  }

  // Two segments, and a part of a third if the blocks allow it.
  static int WidthFor(const Format& each) {
    return 512 + FormatOf(each.type, each.form).block_size % 256;
  }

  std::unique_ptr<Device> DeviceFor(Precision precision, bool allows_dot_products = true) {
    return *CreateCpuDevice({std::get<0>(GetParam()), std::get<1>(GetParam()), allows_dot_products},
                            {.precision = precision, .max_row_count = 60, .max_input_count = 640});
  }

  // Every other row has scales that are subnormal in FP16. The first rows are filled with one byte
  // each, but for their scales, so that they have the extreme codes.
  Stored RandomWeights(Device& device, const Format& each, int output_count, int input_count) {
    const WeightFormat format = FormatOf(each.type, each.form);
    const GroupCoding& coding = format.coding;
    Stored stored = {*device.AllocateMatrix({.type = each.type,
                                             .output_count = output_count,
                                             .input_count = input_count,
                                             .block_form = each.form})};
    std::mt19937_64 bits(random_.Between(0, 1 << 30));
    const int top = coding.has_fp8_codes || coding.has_fp8_steps ? 0x7E : 0x7F;
    const std::array fillers = {0x00, 0x80 | top, top, 0x80};
    std::string all;
    for (int output = 0; output < output_count; ++output) {
      std::string row =
          RandomBlocks(each.type, each.form, input_count, output % 2 == 0 ? 9 : 1e-3f, bits);
      for (int i = 0; output < 4 && i < std::ssize(row); ++i) {
        const int past_scale = i % format.block_size_bytes - coding.scale_position_bytes;
        if (past_scale >= 0 && past_scale < coding.kind_count() * coding.scale_size_bytes())
          continue;
        row[i] = static_cast<char>(fillers[output]);
      }
      stored.rows.push_back(DecodeGroups(each.type, each.form, row));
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
    for (const Format& each : AllFormats()) {
      const Precision own = FormatOf(each.type).has_int8_products ? precision : Precision::kFp32;
      for (const auto& [row_count, output_count] :
           {std::pair(1, 301), {2, 5}, {3, 5}, {4, 37}, {7, 37}, {53, 5}}) {
        CheckLinear(*device, own, {RandomWeights(*device, each, output_count, WidthFor(each))},
                    row_count);
      }
    }
  }
}

TEST_P(GroupedTest, TheOutputsOfOneLayerMayHaveDifferentFormats) {
  const std::unique_ptr<Device> device = DeviceFor(Precision::kInt8);
  const std::vector<Stored> parts = {RandomWeights(*device, {NumberType::kQ4K}, 35, 256),
                                     RandomWeights(*device, {NumberType::kQ80}, 9, 256),
                                     RandomWeights(*device, {NumberType::kQ6K}, 70, 256)};
  for (const int row_count : {1, 50}) CheckLinear(*device, Precision::kInt8, parts, row_count);
}

TEST_P(GroupedTest, AnEmbeddingGivesTheDecodedWeights) {
  for (const Format& each : AllFormats()) {
    const int width = WidthFor(each);
    const Stored table = RandomWeights(*device_, each, 45, width);
    const std::vector<TokenId> tokens = {44, 0, 31, 32, 7};
    const Tensor output = RandomTensor(5, width);
    ops_.Embed({.tokens = tokens}, table.matrix, output);
    std::vector<float> expected;
    for (const TokenId token : tokens) {
      for (const WeightGroup& group : table.rows[token]) {
        for (int i = 0; i < group.size; ++i) expected.push_back(group[i]);
      }
    }
    EXPECT_TRUE(SameBits(ValuesOf(output), expected)) << FormatOf(each.type).name;
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, GroupedTest, EachIsaAndThreadCount(), NameOfCase);

}  // namespace
}  // namespace lockstep::compute
