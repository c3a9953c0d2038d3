// The operations of a dense model, other than attention.

#include <numeric>

#include "tests/compute_service/backend/ops_fixture.h"
#include "tests/support/weights.h"

namespace lockstep::compute {
namespace {

class DenseTest : public OpsTest {
 protected:
  // Also gives the widened weights, [output, input]. Some are subnormal in their type.
  Matrix RandomMatrix(NumberType type, int output_count, int input_count,
                      std::vector<float>& widened) {
    std::string bytes;
    widened.clear();
    for (int i = 0; i < output_count * input_count; ++i) {
      auto bits = std::bit_cast<uint32_t>(random_.Within(i % 97 == 0 ? 1e-39f : 1));
      if (type == NumberType::kBf16) bits >>= 16;
      if (type == NumberType::kFp16) bits = random_.Between(0, 0xFFFF) & 0xBFFF;
      bytes.append(reinterpret_cast<const char*>(&bits), SizeBytes(type));
      widened.push_back(WidenAt(type, bytes.data(), i));
    }
    const Matrix matrix = *device_->AllocateMatrix({nullptr, type, output_count, input_count});
    const int split = output_count / 3;  // In two parts, as stacked layers arrive.
    const WeightRows rows = {output_count, bytes};
    device_->UploadRows(rows.Rows(split, output_count - split), 0, split, matrix);
    device_->UploadRows(rows.Rows(0, split), 0, 0, matrix);
    return matrix;
  }

  void CheckLinear(NumberType type, int row_count, int output_count, int input_count) {
    SCOPED_TRACE(fmt::format("type {}, {} x {} x {}", static_cast<int>(type), row_count,
                             output_count, input_count));
    std::vector<float> widened;
    const LinearWeights weights = {
        .matrix = RandomMatrix(type, output_count, input_count, widened),
        .bias = random_.Between(0, 1) == 0 ? nullptr : RandomTensor(1, output_count).data};
    const Write write = random_.Between(0, 1) == 0 ? Write::kReplace : Write::kAdd;
    const Tensor input = RandomTensor(row_count, input_count);
    const Tensor output = RandomTensor(row_count, output_count);
    std::vector<float> expected;
    for (int row = 0; row < row_count; ++row) {
      for (int i = 0; i < output_count; ++i) {
        expected.push_back(
            LinearOutput(Precision::kFp32, RowOf(input, row),
                         std::span(widened).subspan(i * input_count, input_count),
                         weights.bias == nullptr ? std::nullopt : std::optional(weights.bias[i]),
                         write == Write::kAdd ? std::optional(output.row(row)[i]) : std::nullopt));
      }
    }
    ops_.Linear(input, weights, write, output);
    EXPECT_TRUE(SameBits(ValuesOf(output), expected));
  }

  // The gates and their factors are the weights of a layer whose only input is 1.
  std::vector<float> Gated(const GateSpec& spec, Tensor gate, Tensor up) {
    std::vector<float> both = ValuesOf(gate);
    std::ranges::copy(ValuesOf(up), std::back_inserter(both));
    const int count = static_cast<int>(both.size());
    const Tensor one = RandomTensor(1, 1);
    one.data[0] = 1;
    const Tensor output = RandomTensor(1, count);
    ops_.GatedLinear(one, {MatrixOf(*device_, NumberType::kFp32, both, count)}, spec, output);
    return ValuesOf(output.Columns(0, count / 2));
  }
};

TEST_P(DenseTest, LinearEqualsItsDefinition) {
  for (const NumberType type :
       {NumberType::kBf16, NumberType::kFp16, NumberType::kFp32, NumberType::kInt8}) {
    for (int row_count = 1; row_count <= 26; ++row_count) {
      CheckLinear(type, row_count, random_.Between(1, 150), random_.Between(1, 600));
    }
    for (const int input_count : {1, 255, 256, 257, 512}) CheckLinear(type, 1, 417, input_count);
    CheckLinear(type, 400, 530, 9);  // More rows and sums than one task takes.
    CheckLinear(type, 1, 50'001, 2);
  }
}

TEST_P(DenseTest, EmbedWidensTheRowsOfItsTokens) {
  for (const NumberType type : {NumberType::kBf16, NumberType::kFp16, NumberType::kFp32}) {
    std::vector<float> widened;
    const Matrix table = RandomMatrix(type, 75, 300, widened);
    std::vector<TokenId> tokens(75);
    std::iota(tokens.rbegin(), tokens.rend(), 0);
    const Tensor reversed = RandomTensor(75, 300);
    const Tensor output = RandomTensor(75, 300);
    ops_.Embed({.tokens = tokens}, table, reversed);
    ops_.SelectRows(reversed, tokens, output);
    EXPECT_TRUE(SameBits(ValuesOf(output), widened));
  }
}

TEST_P(DenseTest, RmsNormEqualsItsDefinition) {
  for (const int size : {1, 7, 32, 45, 576, 2049}) {
    const Tensor scales = RandomTensor(1, size);
    const Tensor tensor = RandomTensor(9, 3 * size, 100);
    std::vector<float> expected = ValuesOf(tensor);
    for (size_t i = 0; i < expected.size(); i += size) {
      const std::span<float> group = std::span(expected).subspan(i, size);
      RmsNorm(group, RowOf(scales, 0), 1e-5f, group);
    }
    ops_.RmsNorm(tensor, {.scales = scales.data, .size = size, .epsilon = 1e-5f}, tensor);
    EXPECT_TRUE(SameBits(ValuesOf(tensor), expected)) << size;
  }
}

TEST_P(DenseTest, RopeEqualsItsDefinition) {
  for (const int size : {2, 18, 64, 100}) {
    const std::vector<float> rope = random_.Floats(70 * size, 1);
    const Tensor heads = RandomTensor(70, 3 * size);
    std::vector<float> expected = ValuesOf(heads);
    for (int head = 0; head < 70 * 3; ++head) {
      for (int i = 0; i < size / 2; ++i) {
        const float* turn = &rope[head / 3 * size + i];
        Rotate(turn[0], turn[size / 2], expected[head * size + i],
               expected[head * size + size / 2 + i]);
      }
    }
    // Without runs, nothing is stored.
    ops_.RopeAndStoreKv({.rope = rope}, {.head_size = size}, heads.Columns(0, 2 * size),
                        heads.Columns(2 * size, size), {}, {});
    EXPECT_TRUE(SameBits(ValuesOf(heads), expected)) << size;
  }
}

TEST_P(DenseTest, GateEqualsItsDefinition) {
  for (const float bound : {1e-38f, 4.f, 120.f, 1e30f}) {
    const Tensor gate = RandomTensor(20, 1003, bound);
    const Tensor up = RandomTensor(20, 1003);
    for (const GateSpec& spec : {GateSpec(), GateSpec{.is_gelu = true}}) {
      std::vector<float> expected = ValuesOf(gate);
      std::ranges::transform(expected, ValuesOf(up), expected.begin(),
                             std::bind_front(&GateSpec::Of, spec));
      EXPECT_TRUE(SameBits(Gated(spec, gate, up), expected)) << bound;
    }
  }
}

TEST_P(DenseTest, TheClampedGateEqualsItsDefinition) {
  constexpr GateClamp kClamp = {1.702f, 7};
  for (const float bound : {1e-38f, 10.f, 120.f, 1e30f}) {
    const Tensor gate = RandomTensor(20, 1003, bound);
    const Tensor up = RandomTensor(20, 1003, 10);
    gate.row(0)[3] = up.row(1)[5] = kPoison;
    std::vector<float> expected = ValuesOf(gate);
    std::ranges::transform(expected, ValuesOf(up), expected.begin(),
                           [&](float g, float u) { return ClampedGate(g, u, kClamp); });
    const std::vector<float> gated = Gated({kClamp}, gate, up);
    EXPECT_TRUE(SameBits(gated, expected)) << bound;
    EXPECT_TRUE(std::isnan(gated[3]) && std::isnan(gated[1003 + 5]));
  }
}

TEST_P(DenseTest, SamplingEqualsItsDefinition) {
  constexpr int kRowCount = 600;
  const Tensor logits = RandomTensor(kRowCount, kMaxLogitCount, 6);
  const auto pick = [&](const std::vector<float>& options) {
    return options[random_.Between(0, static_cast<int>(options.size()) - 1)];
  };
  std::vector<TokenMask> masks;
  masks.reserve(kRowCount);
  std::vector<SamplingQuery> queries;
  std::vector<Choice> expected;
  std::vector<Adjustment> adjustments;
  for (TokenId token = 0; token < 400; token += random_.Between(1, 30)) {
    adjustments.push_back({token, pick({0, 9, -3}), pick({1, 1.3f}), pick({0, 0.7f})});
  }
  for (int row = 0; row < kRowCount; ++row) {
    TokenMask& mask = masks.emplace_back(row % 4 == 0 ? kMaxLogitCount : random_.Between(1, 300));
    const int sparseness = static_cast<int>(pick({0, 1, 40}));
    for (TokenId token = 0; token < mask.token_count(); ++token) {
      if (random_.Between(0, sparseness) == 0) mask.Allow(token);
      if (row % 3 == 0) logits.row(row)[token] = std::round(logits.row(row)[token]);  // Ties.
    }
    mask.Allow(random_.Between(0, mask.token_count() - 1));
    if (row % 10 == 0)
      logits.row(row)[random_.Between(0, mask.token_count() - 1)] =
          pick({kPoison, kInfinity, -kInfinity});
    queries.push_back({.spec = {.temperature = pick({0, 1e-40f, 0.3f, 1, 1, 30}),
                                .top_k = static_cast<int>(pick({0, 0, 1, 7, 200, 1e9f})),
                                .top_p = pick({1, 1, 0, 0.05f, 0.5f, 0.999f}),
                                .min_p = pick({0, 0, 0.1f, 1}),
                                .seed = static_cast<uint64_t>(row) << 31,
                                .top_logprob_count = row % 2 == 0 ? std::optional(random_.Between(
                                                                        0, kMaxTopLogprobCount))
                                                                  : std::nullopt},
                       .position = random_.Between(1, 1000),
                       .mask = &mask,
                       .logprob_base = random_.Between(0, 1) == 0 ? LogprobBase::kAllowedTokens
                                                                  : LogprobBase::kWholeRow});
    queries.back().margin = pick({0, 0.01f, 1});
    if (row % 7 == 0) queries.back().given = random_.Between(0, kMaxLogitCount - 1);
    if (row % 5 == 1) queries.back().adjustments = adjustments;
    expected.push_back(Sample(RowOf(logits, row), queries.back()));
  }
  std::vector<Choice> choices(kRowCount);
  ops_.Sample(logits, queries, choices);
  for (int row = 0; row < kRowCount; ++row) {
    ASSERT_TRUE(choices[row] == expected[row])
        << "row " << row << ": " << choices[row].token << " for " << expected[row].token;
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, DenseTest, EachIsaAndThreadCount(), NameOfCase);

}  // namespace
}  // namespace lockstep::compute
