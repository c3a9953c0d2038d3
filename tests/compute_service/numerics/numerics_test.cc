// The definitions against what they stand for: the C library in doubles, published values, and
// sums worked by hand.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <numbers>
#include <numeric>

#include "compute_service/numerics/digest.h"
#include "compute_service/numerics/experts.h"
#include "compute_service/numerics/formats.h"
#include "compute_service/numerics/noise.h"
#include "compute_service/numerics/operations.h"
#include "compute_service/numerics/sampling.h"
#include "tests/support/random.h"

namespace lockstep::compute {
namespace {

using ::testing::DoubleNear;
using ::testing::Pointwise;

double UnitsInTheLastPlace(float value, double exact) {
  return std::abs(value - exact) / std::ldexp(1, std::ilogb(exact) - 23);
}

// The standard's E2M1: a sign, two bits of exponent with a bias of 1, and one of fraction.
double CodeByTheStandard(int code) {
  const int exponent = code >> 1 & 3;
  const double size =
      exponent == 0 ? (code & 1) / 2.0 : std::ldexp(1 + (code & 1) / 2.0, exponent - 1);
  return code < 8 ? size : -size;
}

TEST(Mxfp4, EveryCodeUnderEveryScaleFollowsTheStandard) {
  const std::array<uint8_t, 8> codes = {0x10, 0x32, 0x54, 0x76, 0x98, 0xBA, 0xDC, 0xFE};
  for (int scale = 0; scale < 256; ++scale) {
    const std::array<uint8_t, 1> scales = {static_cast<uint8_t>(scale)};
    for (int code = 0; code < 16; ++code) {
      const float value = Mxfp4Values{codes, scales}[code];
      const double exact = std::ldexp(CodeByTheStandard(code), scale - 127);
      if (scale == 255) {
        ASSERT_TRUE(std::isnan(value));
        continue;
      }
      ASSERT_EQ(value, std::abs(exact) < 0x1p128 ? exact : exact * kInfinity)
          << code << " " << scale;
      ASSERT_EQ(std::signbit(value), code >= 8);
    }
  }
}

TEST(Mxfp4, QuantizingTakesTheNearestCodeAndNoWorseAScaleThanTheStandards) {
  Random random(5);
  const auto nearest = [](double value, int scale) {
    double best = 0;
    for (const int code : {2, 4, 6, 1, 3, 5, 7}) {  // Even ones first, for ties.
      const double size = std::ldexp(CodeByTheStandard(code), scale - 127);
      if (std::abs(std::abs(value) - size) < std::abs(std::abs(value) - best)) best = size;
    }
    return std::copysign(best, value);
  };
  for (int round = 0; round < 3000; ++round) {
    const int exponent = random.Between(-140, 124);
    std::array<float, kMxfp4BlockSize> values;
    for (float& value : values) {
      // Quarters make ties, and 8 - 2^-21 is where a logarithm would round up.
      value =
          std::ldexp(round % 2 == 0 ? random.Within(7) : random.Between(-28, 28) / 4.f, exponent);
    }
    if (round % 5 == 0) values[0] = std::ldexp(8 - 0x1p-21f, exponent);
    std::array<uint8_t, kMxfp4BlockSizeBytes> codes;
    const std::array scale = {QuantizeToMxfp4(values, codes)};
    const int standard = std::max(0, std::ilogb(LargestMagnitude(values)) - 2 + 127);
    ASSERT_THAT(scale[0] - standard, testing::AnyOf(0, 1)) << round;
    double error = 0;
    double standard_error = 0;
    for (int i = 0; i < kMxfp4BlockSize; ++i) {
      const double value = Mxfp4Values{codes, scale}[i];
      ASSERT_EQ(value, nearest(values[i], scale[0])) << round;
      error += std::pow(value - values[i], 2);
      standard_error += std::pow(nearest(values[i], standard) - values[i], 2);
    }
    ASSERT_LE(error, standard_error * 1.0001) << round;
  }
}

TEST(Mxfp4, BothPrecisionsComeCloseToTheExactProduct) {
  Random random(6);
  const std::vector<float> input = random.Floats(608, 1);
  std::vector<uint8_t> codes(304);
  std::vector<uint8_t> scales(19);
  for (uint8_t& byte : codes) byte = random.Between(0, 255);
  for (uint8_t& byte : scales) byte = random.Between(124, 126);
  const Mxfp4Values weights = {codes, scales};
  double exact = 3 + 4;
  for (size_t i = 0; i < input.size(); ++i) exact += double{input[i]} * weights[i];
  EXPECT_NEAR(LinearOutput(Precision::kFp32, input, weights, 3, 4), exact, 1e-5);
  EXPECT_NEAR(LinearOutput(Precision::kInt8, input, weights, 3, 4), exact, 0.15);
}

TEST(Formats, NarrowingRoundsTiesToEvenAndKeepsWhatIsNotFinite) {
  using ::testing::ElementsAre;
  std::vector<float> head = {1 + 0x1p-8f, 1 + 0x3p-8f, 1 + 0x1.1p-8f, -kInfinity};
  RoundToKvType(KvType::kBf16, head);
  EXPECT_THAT(head, ElementsAre(1, 1 + 0x1p-6f, 1 + 0x1p-7f, -kInfinity));
  EXPECT_TRUE(std::isnan(Widen(RoundToBf16(std::bit_cast<float>(0xFFFFFFFF)))));
  head = {-254, 1, 3, 5, 5.1f};
  RoundToKvType(KvType::kInt8, head);
  EXPECT_THAT(head, ElementsAre(-254, 0, 4, 4, 6));
  for (const float bad : {kInfinity, std::nanf("")}) {
    head = {1, bad, 2};
    RoundToKvType(KvType::kInt8, head);
    EXPECT_THAT(head, testing::Each(testing::IsNan()));
  }
}

TEST(Experts, TheBestAreListedByRisingIdAndATieGoesToTheLowest) {
  using ::testing::ElementsAre;
  using ::testing::FloatNear;
  std::vector<float> logits = {0, std::log(2.f), std::log(2.f), std::log(6.f), 0};
  std::array<int, 2> experts;
  std::array<float, 2> weights;
  Route({5, 2, RoutingSpec::Weighting::kSoftmaxOfChosen}, logits, experts, weights);
  EXPECT_THAT(experts, ElementsAre(1, 3));
  EXPECT_THAT(weights, ElementsAre(FloatNear(0.25f, 1e-6f), FloatNear(0.75f, 1e-6f)));
  Route({5, 2, RoutingSpec::Weighting::kSoftmaxOfAll}, logits, experts, weights);
  EXPECT_THAT(weights, ElementsAre(FloatNear(1 / 6.f, 1e-6f), FloatNear(0.5f, 1e-6f)));
  logits[2] = std::nanf("");
  Route({5, 2}, logits, experts, weights);
  EXPECT_THAT(weights, testing::Each(testing::IsNan()));
}

TEST(Formats, EveryFp16WidensExactly) {
  for (uint32_t bits = 0; bits < 0x10000; ++bits) {
    const int exponent = static_cast<int>(bits >> 10 & 31);
    const uint32_t fraction = bits & 1023;
    const float value = Widen(Fp16{static_cast<uint16_t>(bits)});
    ASSERT_EQ(std::signbit(value), bits >= 0x8000);
    if (exponent == 31) {
      ASSERT_EQ(std::fpclassify(value), fraction == 0 ? FP_INFINITE : FP_NAN);
    } else {
      ASSERT_EQ(std::abs(value), exponent == 0 ? std::ldexp(fraction, -24)
                                               : std::ldexp(1024 + fraction, exponent - 25));
    }
  }
}

TEST(Formats, Fp16RoundsToTheNearestAndTiesToEven) {
  for (uint16_t bits = 0; bits < 0x7C00; ++bits) {
    const float low = Widen(Fp16{bits});
    const auto next = static_cast<uint16_t>(bits + 1);
    const float middle = (low + (next == 0x7C00 ? 65536 : Widen(Fp16{next}))) / 2;
    ASSERT_EQ(RoundToFp16(-low).bits, bits | 0x8000);
    ASSERT_EQ(RoundToFp16(std::nextafter(middle, 0.f)).bits, bits);
    ASSERT_EQ(RoundToFp16(middle).bits, bits % 2 == 0 ? bits : next);
    ASSERT_EQ(RoundToFp16(std::nextafter(middle, kInfinity)).bits, next);
  }
  EXPECT_EQ(RoundTo(Precision::kFp16, -1e30f), -kInfinity);
  EXPECT_TRUE(std::isnan(RoundTo(Precision::kFp16, std::nanf(""))));
}

TEST(Elementary, StaysWithinItsStatedError) {
  Random random(1);
  for (int i = 0; i < 200'000; ++i) {
    const float x = random.Within(i % 2 == 0 ? 87 : 1);
    const float y = Exp(x);
    ASSERT_LE(UnitsInTheLastPlace(y, std::exp(double{x})), 1) << x;
    if (y != 1) {
      ASSERT_LE(UnitsInTheLastPlace(Log(y), std::log(double{y})), 3) << y;
    }
    ASSERT_NEAR(ExpOfDouble(x) / std::exp(double{x}), 1, 1e-15) << x;
    ASSERT_NEAR(LogOfDouble(y), std::log(double{y}), 3e-14) << y;
    const double angle = x * 200'000.0;
    ASSERT_NEAR(SinCos(angle).sine, std::sin(angle), 1e-15) << angle;
    ASSERT_NEAR(SinCos(angle).cosine, std::cos(angle), 1e-15) << angle;
  }
  EXPECT_EQ(Exp(0), 1);
  EXPECT_EQ(Exp(-kInfinity), 0);
  EXPECT_EQ(Exp(89), kInfinity);
  EXPECT_TRUE(std::isfinite(Exp(88)));
  EXPECT_TRUE(std::isnan(Exp(std::nanf(""))));
}

TEST(Elementwise, StaysCloseToTheExactFunctions) {
  Random random(1);
  for (int i = 0; i < 50'000; ++i) {
    const float x = random.Within(i % 2 == 0 ? 80 : 2);
    const double exact = x;
    ASSERT_NEAR(Softplus(x) / std::log1p(std::exp(exact)), 1, 1e-6) << x;
    ASSERT_NEAR(CapLogit(x, 30), 30 * std::tanh(exact / 30), 1e-5) << x;
    const double cubic =
        std::sqrt(2 / std::numbers::pi) * (exact + 0.044715 * exact * exact * exact);
    ASSERT_NEAR(Elementwise{Elementwise::Kind::kGeluGate}.Of(1, x),
                exact / 2 * (1 + std::tanh(cubic)), 1e-6)
        << x;
  }
  EXPECT_TRUE(std::isnan(CapLogit(kInfinity, 30)));
}

// 2^24 + 1 rounds back to 2^24, so a 1 counts only if it meets another small term first.
TEST(Linear, AddsSegmentsThenTheBiasThenTheResidual) {
  const std::vector<float> ones(300, 1);
  std::vector<float> weights(300, 0);
  weights[0] = 0x1p24f;
  weights[254] = weights[255] = 1;
  EXPECT_EQ(LinearOutput(Precision::kFp32, ones, weights, {}, {}), 0x1p24f);
  weights[256] = weights[257] = 1;
  EXPECT_EQ(LinearOutput(Precision::kFp32, ones, weights, {}, {}), 0x1p24f + 2);
  EXPECT_EQ(LinearOutput(Precision::kFp32, ones, weights, -0x1p24f, 0.5f), 2.5f);
}

TEST(Noise, PhiloxGivesItsPublishedValues) {
  EXPECT_EQ(Philox({}, 0), (PhiloxBlock{0x6627e8d5, 0xe169c58d, 0xbc57ac4c, 0x9b00dbd8}));
  EXPECT_EQ(Philox({0x243f6a88, 0x85a308d3, 0x13198a2e, 0x03707344}, 0x299f31d0a4093822),
            (PhiloxBlock{0xd16cfe09, 0x94fdcceb, 0x5001e420, 0x24126ea1}));
}

TEST(Noise, IsFiniteAtBothEnds) {
  EXPECT_NEAR(Gumbel(0), -std::log(24 * std::numbers::ln2), 1e-6);
  EXPECT_NEAR(Gumbel(0xFFFFFFFF), 24 * std::numbers::ln2, 1e-5);
}

// How often each token is drawn, when the probabilities are 0.1, 0.4, forbidden, 0.2 and 0.3.
std::vector<double> Shares(const SamplingSpec& spec) {
  constexpr int kDrawCount = 20'000;
  const std::vector<float> logits = {std::log(1.f), std::log(4.f), 50, std::log(2.f),
                                     std::log(3.f)};
  TokenMask mask(5);
  for (const TokenId token : {0, 1, 3, 4}) mask.Allow(token);
  std::vector<double> shares(5);
  for (int position = 0; position < kDrawCount; ++position) {
    shares[Sample(logits, {spec, position, &mask}).token] += 1.0 / kDrawCount;
  }
  return shares;
}

TEST(Sampling, DrawsFromTheDistributionThatEachOptionLeaves) {
  const auto near = [](const std::vector<double>& shares) {
    return Pointwise(DoubleNear(0.012), shares);
  };
  EXPECT_THAT(Shares({}), near({0, 1, 0, 0, 0}));
  EXPECT_THAT(Shares({.temperature = 1}), near({.1, .4, 0, .2, .3}));
  EXPECT_THAT(Shares({.temperature = .5}), near({1. / 30, 16. / 30, 0, 4. / 30, 9. / 30}));
  EXPECT_THAT(Shares({.temperature = 1, .top_k = 2}), near({0, 4. / 7, 0, 0, 3. / 7}));
  EXPECT_THAT(Shares({.temperature = 1, .top_p = .71}), near({0, 4. / 9, 0, 2. / 9, 3. / 9}));
  EXPECT_THAT(Shares({.temperature = 1, .top_k = 3, .top_p = .71}),
              near({0, 4. / 7, 0, 0, 3. / 7}));
  EXPECT_THAT(Shares({.temperature = 1, .top_p = 0}), near({0, 1, 0, 0, 0}));
  EXPECT_THAT(Shares({.temperature = 1, .min_p = .6}), near({0, 4. / 7, 0, 0, 3. / 7}));
}

TEST(Sampling, LogprobsComeAfterTheMaskAndBeforeTheTemperature) {
  const std::vector<float> logits = {0, std::nanf(""), std::log(3.f)};
  TokenMask mask(3);
  mask.Allow(0);
  mask.Allow(2);
  const SamplingQuery query = {.spec = {.temperature = 9, .top_logprob_count = 5}, .mask = &mask};
  const Choice choice = Sample(logits, query);
  ASSERT_EQ(choice.top_count, 2);
  EXPECT_EQ(choice.top[0].id, 2);
  EXPECT_NEAR(choice.top[0].logprob, std::log(.75), 1e-6);
  EXPECT_NEAR(choice.top[1].logprob, std::log(.25), 1e-6);
  mask.Allow(1);
  EXPECT_FALSE(Sample(logits, query).finite);
}

TEST(Digest, HashesLittleEndianRecordsWithoutTheSignOfZero) {
  Digest digest;
  digest.Add(258, 1);
  digest.Add(3, -0.f);
  EXPECT_EQ(digest.Text(), "v1:" + Sha256Hex({"\2\1\0\0\0\0\x80\x3F\3\0\0\0\0\0\0\0", 16}));
}

}  // namespace
}  // namespace lockstep::compute
