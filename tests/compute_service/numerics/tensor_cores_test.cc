#include "compute_service/numerics/tensor_cores.h"

#include <gtest/gtest.h>

#include <vector>

namespace lockstep::compute {
namespace {

constexpr TensorCoreFamily kHopper = FamilyOf(Precision::kBf16Hopper);
constexpr TensorCoreFamily kAmpere = FamilyOf(Precision::kBf16Ampere);

TEST(TensorCoreStep, CutsEachTermAtItsFamilysLastBit) {
  const std::vector<float> ones(8, 1);
  const auto sum = [&](TensorCoreFamily family, float term) {
    return TensorCoreStep(family, std::vector(8, term), ones, 1);
  };
  EXPECT_EQ(sum(kHopper, 0x1p-26f), 1);
  EXPECT_EQ(sum(kHopper, 0x1p-25f), 1 + 0x1p-22f);
  EXPECT_EQ(sum(kAmpere, 0x1p-25f), 1);
  EXPECT_EQ(sum(kAmpere, 0x1p-24f), 1 + 0x1p-21f);
}

TEST(TensorCoreStep, CutsTheTotalTowardZero) {
  const std::vector<float> three = {0x1.8p-24f};
  EXPECT_EQ(TensorCoreStep(kHopper, three, std::vector{1.f}, 1), 1);
  EXPECT_EQ(TensorCoreStep(kHopper, three, std::vector{-1.f}, -1), -1);
}

TEST(TensorCoreOperands, WeightsFollowTheRuleOfInputsForEveryBf16) {
  for (uint32_t bits = 0; bits <= 0xFFFF; ++bits) {
    Bf16 weight = {static_cast<uint16_t>(bits)};
    const float expected = ToOperand(Widen(weight));
    MakeBf16Operands({reinterpret_cast<char*>(&weight), sizeof weight});
    ASSERT_EQ(std::bit_cast<uint32_t>(Widen(weight)), std::bit_cast<uint32_t>(expected)) << bits;
  }
  EXPECT_EQ(ToOperand(0x1.FEp-41f), 0);
  EXPECT_EQ(ToOperand(-0x1p-40f), -0x1p-40f);
  EXPECT_TRUE(std::isnan(ToOperand(0x1p40f)));
  EXPECT_EQ(ToValueOperand(-0x1p40f), -kGreatestOperand);
}

}  // namespace
}  // namespace lockstep::compute
