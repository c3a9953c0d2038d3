// MXFP4 weights in each exact precision, and the operations of a mixture of experts.

#include <map>

#include "compute_service/backend/operand_weights.h"
#include "tests/compute_service/backend/ops_fixture.h"
#include "tests/support/weights.h"

namespace lockstep::compute {
namespace {

constexpr std::array kExactPrecisions = {Precision::kFp32, Precision::kInt8, Precision::kBf16Hopper,
                                         Precision::kBf16Ampere};

class ExpertsTest : public OpsTest {
 protected:
  // Of all experts, [expert, output, input].
  struct Stored {
    Matrix shape;
    std::vector<uint8_t> values;
    std::vector<uint8_t> scales;
  };

  Stored RandomWeights(const Matrix& shape) {
    const size_t count = size_t{1} * shape.expert_count * shape.output_count * shape.input_count;
    Stored stored = {shape};
    if (shape.type == NumberType::kMxfp4) {
      for (size_t i = 0; i < count / 2; ++i) stored.values.push_back(random_.Between(0, 255));
      for (size_t i = 0; i < count / 32; ++i) stored.scales.push_back(random_.Between(120, 130));
      return stored;
    }
    for (const float value : random_.Floats(count, 1)) {
      const uint16_t bits = RoundToBf16(value).bits;
      stored.values.insert(stored.values.end(), {uint8_t(bits), uint8_t(bits >> 8)});
    }
    return stored;
  }

  Device& DeviceFor(Precision precision) {
    std::unique_ptr<Device>& device = devices_[precision];
    if (device == nullptr) {
      device =
          CreateDevice({.precision = precision, .max_row_count = 600, .max_input_count = 2880});
    }
    return *device;
  }

  Matrix Upload(Precision precision, const Stored& stored) {
    const auto view = [](const std::vector<uint8_t>& bytes) {
      return std::string_view(reinterpret_cast<const char*>(bytes.data()), bytes.size());
    };
    const Matrix matrix = *DeviceFor(precision).AllocateMatrix(stored.shape);
    const int count = matrix.output_count;
    WeightRows rows = {matrix.expert_count * count, view(stored.values), view(stored.scales)};
    OperandWeights operands;
    if (SumsAsTensorCores(precision)) rows = operands.Of(matrix.type, rows);
    for (int expert = 0; expert < matrix.expert_count; ++expert) {
      for (const auto& [first, end] : {std::pair(count / 3, count), {0, count / 3}}) {
        DeviceFor(precision).UploadRows(rows.Rows(expert * count + first, end - first), expert,
                                        first, matrix);
      }
    }
    return matrix;
  }

  // `output` counts through all experts.
  static float Definition(Precision precision, std::span<const float> input, const Stored& stored,
                          size_t output, const float* bias, std::optional<float> residual = {}) {
    const size_t size = input.size();
    const auto own_bias = bias == nullptr ? std::nullopt : std::optional(bias[output]);
    if (stored.shape.type == NumberType::kMxfp4) {
      const Mxfp4Values row = {std::span(stored.values).subspan(output * size / 2),
                               std::span(stored.scales).subspan(output * size / 32)};
      return LinearOutput(precision, input, row, own_bias, residual);
    }
    std::vector<float> row(size);
    for (size_t i = 0; i < size; ++i) {
      row[i] = WidenAt(NumberType::kBf16, stored.values.data(), output * size + i);
    }
    return LinearOutput(precision, input, row, own_bias, residual);
  }

  void CheckLinear(Tensor input, const Stored& stored) {
    const int output_count = stored.shape.output_count;
    for (const Precision precision : kExactPrecisions) {
      const float* bias = random_.Between(0, 1) == 0 ? nullptr : RandomTensor(1, output_count).data;
      const Write write = random_.Between(0, 1) == 0 ? Write::kReplace : Write::kAdd;
      const Tensor output = RandomTensor(input.row_count, output_count, 1e-38f);
      std::vector<float> expected;
      for (int row = 0; row < input.row_count; ++row) {
        for (int i = 0; i < output_count; ++i) {
          expected.push_back(
              Definition(precision, RowOf(input, row), stored, i, bias,
                         write == Write::kAdd ? std::optional(output.row(row)[i]) : std::nullopt));
        }
      }
      DeviceFor(precision).ops().Linear(input, {Upload(precision, stored), bias}, write, output);
      EXPECT_TRUE(SameBits(ValuesOf(output), expected))
          << fmt::format("precision {}, {} x {} x {}", static_cast<int>(precision), input.row_count,
                         output_count, input.column_count);
    }
  }

  void CheckLinear(int row_count, int output_count, int block_count) {
    CheckLinear(RandomTensor(row_count, 32 * block_count),
                RandomWeights({nullptr, NumberType::kMxfp4, output_count, 32 * block_count}));
  }

  // The router's weights are the identity, so ties stay ties.
  Router RouterFor(Device& device, int expert_count, int token_count) {
    std::vector<float> identity(expert_count * expert_count);
    for (int i = 0; i < expert_count; ++i) identity[i * expert_count + i] = 1;
    const Tensor ones = RandomTensor(1, expert_count);
    std::ranges::fill(RowOf(ones, 0), 1);
    return {.norm = {ones.data, expert_count, 1e-5f},
            .weights = {MatrixOf(device, NumberType::kBf16, identity, expert_count)},
            .normed = RandomTensor(token_count, expert_count),
            .logits = RandomTensor(token_count, expert_count)};
  }

  // A whole layer. Expert 0 is everybody's, and the last is nobody's.
  void CheckExperts(Precision precision, const Matrix& shape, const RoutingSpec& spec,
                    int token_count) {
    const int count = spec.chosen_count;
    const int width = shape.output_count / 2;
    const Stored up = RandomWeights(shape);
    const Stored down = RandomWeights({nullptr, NumberType::kBf16, 5, width, shape.expert_count});
    const float* bias = RandomTensor(1, shape.expert_count * shape.output_count).data;
    const Tensor input = RandomTensor(token_count, shape.input_count);
    const Tensor scores = RandomTensor(token_count, spec.expert_count);
    const Tensor residual = RandomTensor(token_count, 5);
    std::vector<float> expected = ValuesOf(residual);
    for (int token = 0; token < token_count; ++token) {
      for (float& score : RowOf(scores, token)) score = token % 2 == 0 ? std::round(score) : score;
      scores.row(token)[spec.expert_count - 1] = -3;
      scores.row(token)[0] = 3;
    }
    Device& device = DeviceFor(precision);
    const Router router = RouterFor(device, spec.expert_count, token_count);
    const Routes routes = {spec, *device.Allocate<int>(token_count * count),
                           *device.Allocate<float>(token_count * count),
                           *device.Allocate<int>(spec.expert_count + 1),
                           *device.Allocate<int>(token_count * count)};
    const Tensor gated = RandomTensor(token_count * count, shape.output_count);
    const Tensor outputs = RandomTensor(token_count * count, 5);
    device.ops().NormAndRoute(scores, router, routes);
    device.ops().GatedExpertLinear(input, routes, {Upload(precision, up), bias}, {},
                                   RandomTensor(token_count * count, shape.input_count), gated);
    device.ops().ExpertLinear(gated.Columns(0, width), routes, {Upload(precision, down)}, outputs);
    device.ops().Mix(outputs, routes, Write::kAdd, residual);

    for (int token = 0; token < token_count; ++token) {
      std::vector<int> experts(count);
      std::vector<float> weights(count);
      Route(spec, RowOf(router.logits, token), experts, weights);
      ASSERT_EQ(experts[0], 0);
      std::vector<float> own(5 * count);  // [output, choice]
      for (int choice = 0; choice < count; ++choice) {
        std::vector<float> hidden(width);
        for (int i = 0; i < width; ++i) {
          const int gate = experts[choice] * shape.output_count + i;
          hidden[i] =
              GateSpec().Of(Definition(precision, RowOf(input, token), up, gate, bias),
                            Definition(precision, RowOf(input, token), up, gate + width, bias));
        }
        for (int i = 0; i < 5; ++i) {
          own[i * count + choice] =
              Definition(precision, hidden, down, experts[choice] * 5 + i, nullptr);
        }
      }
      for (int i = 0; i < 5; ++i) {
        float& value = expected[token * 5 + i];
        value = MixOutput(std::span(own).subspan(i * count, count), weights, value);
      }
    }
    EXPECT_TRUE(SameBits(ValuesOf(residual), expected))
        << fmt::format("precision {}, type {}, {} tokens", static_cast<int>(precision),
                       static_cast<int>(shape.type), token_count);
  }

  std::map<Precision, std::unique_ptr<Device>> devices_;
};

TEST_P(ExpertsTest, Mxfp4LinearEqualsItsDefinition) {
  for (int row_count = 1; row_count <= 13; ++row_count) {
    CheckLinear(row_count, random_.Between(1, 150), random_.Between(1, 18));
  }
  for (const int row_count : {21, 32, 33, 70}) CheckLinear(row_count, 35, 9);
  for (const int block_count : {1, 7, 8, 9, 90}) CheckLinear(1, 417, block_count);
  CheckLinear(200, 530, 1);  // More rows and sums than one task takes.
}

TEST_P(ExpertsTest, EveryCodeMeetsEveryScale) {
  Stored stored = RandomWeights({nullptr, NumberType::kMxfp4, 256, 32});
  const Tensor input = RandomTensor(32, 32, 0);
  for (int i = 0; i < 32; ++i) input.row(i)[i] = 1;
  for (int scale = 0; scale < 256; ++scale) {
    stored.scales[scale] = scale;
    for (int i = 0; i < 16; ++i) stored.values[scale * 16 + i] = i | (15 - i) << 4;
  }
  CheckLinear(input, stored);
}

TEST_P(ExpertsTest, Int8SumsHoldTheLargestProductsAndOddInputs) {
  Stored stored = RandomWeights({nullptr, NumberType::kMxfp4, 3, 64});
  std::fill_n(&stored.values[0], 32, 0x77);
  std::fill_n(&stored.values[32], 32, 0xFF);
  const Tensor input = RandomTensor(9, 64);
  for (int row = 0; const float value : {1.f, -1.f, 0.f, 1e-43f, 3e-42f, 3e38f}) {
    std::fill_n(input.row(row++), 64, value);
  }
  for (int i = 0; i < 64; ++i)
    input.row(6)[i] = i % 32 == 0 ? 254 : static_cast<float>(i);  // Ties.
  input.row(7)[40] = kInfinity;
  input.row(8)[9] = kPoison;
  CheckLinear(input, stored);
}

TEST_P(ExpertsTest, Bf16LinearEqualsItsDefinitionOverAllMagnitudes) {
  for (const int input_count : {1, 7, 9, 16, 17, 256, 301}) {
    for (const int spread : {2, 15, 45}) {
      const auto draw = [&] {
        const int exponent = std::min(random_.Between(-spread, spread), 39);
        return random_.Between(0, 9) == 0 ? 0 : std::ldexp(random_.Within(2), exponent);
      };
      Stored stored = RandomWeights({nullptr, NumberType::kBf16, 37, input_count});
      std::vector<float> weights(37 * input_count);
      std::ranges::generate(weights, draw);
      // The greatest products that a step can have, and weights out of range.
      std::fill_n(weights.begin(), input_count, 0x1.FEp0f);
      weights[input_count] = 0x1p41f;
      weights[2 * input_count] = kPoison;
      const std::string bytes = NarrowedTo(NumberType::kBf16, weights);
      stored.values.assign(bytes.begin(), bytes.end());
      const Tensor input = RandomTensor(9, input_count);
      for (int row = 0; row < 9; ++row) std::ranges::generate(RowOf(input, row), draw);
      std::ranges::fill(RowOf(input, 0), -0x1.FEp0f);
      std::fill_n(input.row(0), std::min(input_count, 16), -0x1.FEp-5f);
      input.row(1)[input_count - 1] = kInfinity;
      CheckLinear(input, stored);
    }
  }
}

TEST_P(ExpertsTest, ALayerOfExpertsEqualsItsDefinition) {
  using enum RoutingSpec::Weighting;
  for (const int token_count : {1, 2, 7, 45}) {
    for (const Precision precision : kExactPrecisions) {
      CheckExperts(precision, {nullptr, NumberType::kMxfp4, 38, 288, 7}, {7, 3, kSoftmaxOfChosen},
                   token_count);
    }
    CheckExperts(Precision::kInt8, {nullptr, NumberType::kBf16, 70, 45, 4}, {4, 4, kSoftmaxOfAll},
                 token_count);
  }
  CheckExperts(Precision::kInt8, {nullptr, NumberType::kMxfp4, 6, 32, 40}, {40, 2, kSoftmaxOfAll},
               300);
  CheckExperts(Precision::kFp32, {nullptr, NumberType::kMxfp4, 6, 32, 1}, {1, 1, kSoftmaxOfAll}, 3);
}

INSTANTIATE_TEST_SUITE_P(Cpu, ExpertsTest, EachIsaAndThreadCount(), NameOfCase);

}  // namespace
}  // namespace lockstep::compute
