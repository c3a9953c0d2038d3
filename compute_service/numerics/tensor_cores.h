// The arithmetic of `bf16-hopper` and `bf16-ampere`: sums of BF16 products, as the tensor cores of
// those GPUs form them. A CPU can compute the same bits.
//
// One step adds a few exact products to an FP32 sum. Let E be the greatest exponent among the sum
// and the products, where a product's exponent is the sum of its operands' exponents and zeros are
// left out. Every term is truncated toward zero to a multiple of 2^(E - F), the terms are added
// exactly, and the total is truncated toward zero to FP32. With F = 25, 1 + 2^-26 + 2^-26 + 2^-26 +
// 2^-26 is therefore 1, in any order. Khattak and Mikaitis recorded such results in "Accurate
// Models of NVIDIA Tensor Cores".
//
// NVIDIA does not specify a step, and the records hold no subnormal number, overflow or zero. So
// operands are kept between 2^-40 and 2^40. No term or sum is then subnormal or infinite, and it
// does not matter whether the hardware counts a zero's exponent.

#pragma once

#include <span>

#include "compute_service/numerics/formats.h"

namespace lockstep::compute {

struct TensorCoreFamily {
  int pair_count;          // The products in one step.
  int fraction_bit_count;  // F.
};

// Blackwell sums as Hopper does, and Ada as Ampere does.
constexpr TensorCoreFamily FamilyOf(Precision precision) {
  return precision == Precision::kBf16Hopper ? TensorCoreFamily{16, 25} : TensorCoreFamily{8, 24};
}

inline constexpr float kLeastOperand = 0x1p-40f;
inline constexpr float kGreatestOperand = 0x1.FEp39f;

// A smaller magnitude becomes +0. A greater one becomes NaN, so the request fails as on overflow.
LOCKSTEP_SHARED inline float WithinOperandRange(float value) {
  if (std::abs(value) < kLeastOperand) return 0;
  return std::abs(value) <= kGreatestOperand ? value : std::bit_cast<float>(0x7FC00000);
}

// Rounds a weight, an input, a query, a key or an attention weight to a tensor-core operand.
LOCKSTEP_SHARED inline float ToOperand(float value) {
  return Widen(RoundToBf16(WithinOperandRange(value)));
}

// Attention's values saturate instead. A position that a query cannot see takes part in its steps
// with a weight of zero, and zero times NaN would let a later token spoil an earlier one.
LOCKSTEP_SHARED inline float ToValueOperand(float value) {
  if (std::abs(value) <= kGreatestOperand) return ToOperand(value);
  return value < 0 ? -kGreatestOperand : kGreatestOperand;
}

// `a` and `b` hold at most family.pair_count operands. A total of zero is +0.
float TensorCoreStep(TensorCoreFamily family, std::span<const float> a, std::span<const float> b,
                     float sum);

// Rounds `a` and `b` to operands, and computes their dot product in tensor-core steps, starting
// from +0.
float ChainOfSteps(TensorCoreFamily family, std::span<const float> a, std::span<const float> b);

// The arguments of one `mma` instruction: sums[i][j] takes the steps over a[i] and b[j].
struct TensorCoreTile {
  float a[16][16];
  float b[8][16];
  float sums[16][8];
};

// These round weights to operands in place: BF16 numbers, or whole blocks of MXFP4. A block with a
// weight that is too large becomes zeros with a NaN scale, which makes the same outputs NaN.
void MakeBf16Operands(std::span<char> values);
void MakeMxfp4Operands(std::span<char> codes, std::span<char> scales);

}  // namespace lockstep::compute
