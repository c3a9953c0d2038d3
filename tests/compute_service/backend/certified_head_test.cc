// Estimates from the int8 copy, refined, against the whole head.

#include "compute_service/numerics/estimates.h"
#include "tests/compute_service/backend/ops_fixture.h"

namespace lockstep::compute {
namespace {

constexpr int kTokenCount = 2003;
constexpr int kWidth = 300;
constexpr int kRowCount = 24;

class CertifiedHeadTest : public OpsTest {
 protected:
  void SetUp() override {
    for (TokenId token = 0; token < kTokenCount; ++token) all_.Allow(token);
    for (TokenId token = 0; token < kTokenCount - 40; token += random_.Between(1, 3))
      some_.Allow(token);
  }

  std::span<float> WeightsOf(TokenId token) {
    return std::span(weights_).subspan(token * kWidth, kWidth);
  }

  void Load() {
    std::string codes(weights_.size(), '\0');
    for (TokenId token = 0; token < kTokenCount; ++token) {
      const QuantizedRow row = RoundRowToInt8(WeightsOf(token), {CodesIn(codes, token), kWidth});
      scales_[token] = row.scale;
      radii_[token] = row.radius;
    }
    codes_ = codes;
    head_ = *device_->AllocateMatrix({nullptr, NumberType::kFp32, kTokenCount, kWidth});
    copy_ = *device_->AllocateMatrix({nullptr, NumberType::kInt8, kTokenCount, kWidth});
    device_->UploadRows({kTokenCount, NarrowedTo(NumberType::kFp32, weights_)}, 0, 0, head_);
    device_->UploadRows({kTokenCount, codes}, 0, 0, copy_);
  }

  static int8_t* CodesIn(std::string& codes, TokenId token) {
    return reinterpret_cast<int8_t*>(&codes[token * kWidth]);
  }

  struct Tally {
    int misled_count = 0;  // Rows in which the best estimate is not the best logit's.
    int exact_count = 0;   // Logits that were computed in full.
  };

  // Half of the rows are greedy, and the last few go the sparse way.
  Tally ExpectTheSameChoices(Tensor input, float cap = 0) {
    constexpr int kEstimatedCount = kRowCount - 4;
    std::vector<SamplingQuery> queries(kRowCount);
    for (int row = 0; row < kRowCount; ++row) {
      queries[row] = {.spec = {.temperature = std::array{0.f, 1e-6f, 0.f, 0.7f, 0.f, 3.f}[row % 6],
                               .min_p = row % 4 == 3 ? 0.3f : 0},
                      .position = random_.Between(0, 1000),
                      .mask = row % 5 < 3 ? &all_ : &some_};
    }
    const Tensor whole = RandomTensor(kRowCount, kTokenCount);
    const Tensor logits = RandomTensor(kRowCount, kTokenCount);
    ops_.Linear(input, {head_}, Write::kReplace, whole);
    if (cap > 0) ops_.Apply({Elementwise::Kind::kCap, cap}, whole, whole, whole);
    ops_.Linear(input, {copy_}, Write::kReplace, logits);
    Tally tally;
    for (int row = 0; row < kEstimatedCount; ++row) {
      std::vector<float> estimates = ValuesOf(logits.Rows(row, 1));
      for (TokenId token = 0; token < kTokenCount; ++token) estimates[token] *= scales_[token];
      const SamplingQuery greedy = {.mask = &all_};
      tally.misled_count +=
          Sample(estimates, greedy).token != Sample(RowOf(whole, row), greedy).token;
    }
    ops_.Refine(input, {head_, {scales_.data(), radii_.data(), cap}, kEstimatedCount}, queries,
                logits);
    for (int row = 0; row < kRowCount; ++row) {
      EXPECT_TRUE(Sample(RowOf(logits, row), queries[row]) ==
                  Sample(RowOf(whole, row), queries[row]))
          << "row " << row;
      for (TokenId token = 0; token < kTokenCount && row < kEstimatedCount; ++token) {
        tally.exact_count += logits.row(row)[token] == whole.row(row)[token];
      }
    }
    return tally;
  }

  std::vector<float> weights_ = random_.Floats(size_t{kTokenCount} * kWidth, 0.3f);
  std::vector<float> scales_ = std::vector<float>(kTokenCount);
  std::vector<float> radii_ = scales_;
  std::string codes_;
  Matrix head_;
  Matrix copy_;
  TokenMask all_{kTokenCount};
  TokenMask some_{kTokenCount - 5};
};

TEST_P(CertifiedHeadTest, RulesOutMostOfRandomLogits) {
  Load();
  const Tally tally = ExpectTheSameChoices(RandomTensor(kRowCount, kWidth));
  EXPECT_GT(tally.exact_count, 0);
  EXPECT_LT(tally.exact_count, kRowCount * kTokenCount / 5);
}

// A low cap makes ties of the greatest logits.
TEST_P(CertifiedHeadTest, RespectsALogitCap) {
  Load();
  for (const float cap : {0.5f, 3.f}) ExpectTheSameChoices(RandomTensor(kRowCount, kWidth), cap);
  EXPECT_LT(ExpectTheSameChoices(RandomTensor(kRowCount, kWidth), 30).exact_count,
            kRowCount * kTokenCount / 5);
}

TEST_P(CertifiedHeadTest, TellsApartLogitsThatAreTiedOrNearlySo) {
  const std::vector<float> base = random_.Floats(kWidth, 0.3f);
  for (TokenId token = 7; token < kTokenCount; token += 67) {
    const float spread = std::array{0.f, 3e-8f, 1e-4f, 2e-3f}[token % 4];
    for (int i = 0; i < kWidth; ++i) WeightsOf(token)[i] = base[i] + random_.Within(spread);
  }
  Load();
  const Tensor input = RandomTensor(kRowCount, kWidth);
  for (int row = 0; row < kRowCount; ++row) {
    for (int i = 0; i < kWidth; ++i) input.row(row)[i] += 8 * base[i];
  }
  EXPECT_GT(ExpectTheSameChoices(input).misled_count, 3);
}

TEST_P(CertifiedHeadTest, HoldsAtTheEndsOfTheRangeAndFailsWhereTheWholeHeadDoes) {
  Load();
  for (const float input_bound : {0.f, 1e-42f, 1e-30f, 1e19f, 1e37f}) {
    ExpectTheSameChoices(RandomTensor(kRowCount, kWidth, input_bound));
  }
  for (const float weight : {0.f, 1e-44f, 1e25f, 3e38f, kInfinity, kPoison}) {
    std::ranges::fill(WeightsOf(kTokenCount - 30), weight);
    Load();
    ExpectTheSameChoices(RandomTensor(kRowCount, kWidth));
  }
}

// The worst input for a row lies along that row's own error.
TEST_P(CertifiedHeadTest, TheBoundHoldsForTheWorstInputAndIsNearlyReached) {
  Load();
  const Tensor input = RandomTensor(1, kWidth);
  const Tensor logits = RandomTensor(2, kTokenCount);
  for (TokenId token = 0; token < 30; ++token) {
    double squares = 0;
    for (int i = 0; i < kWidth; ++i) {
      input.data[i] = 1000 * (WeightsOf(token)[i] - scales_[token] * CodesIn(codes_, token)[i]);
      squares += static_cast<double>(input.data[i]) * input.data[i];
    }
    ops_.Linear(input, {head_}, Write::kReplace, logits.Rows(0, 1));
    ops_.Linear(input, {copy_}, Write::kReplace, logits.Rows(1, 1));
    const Interval interval(logits.row(1)[token] * scales_[token], radii_[token],
                            LengthBound(squares));
    EXPECT_LE(logits.row(0)[token], interval.high);
    EXPECT_GT(logits.row(0)[token], interval.high - (interval.high - interval.low) / 40);
  }
}

INSTANTIATE_TEST_SUITE_P(Cpu, CertifiedHeadTest, EachIsaAndThreadCount(), NameOfCase);

}  // namespace
}  // namespace lockstep::compute
