#include "compute_service/numerics/tensor_cores.h"

#include <array>
#include <limits>

#include "compute_service/numerics/mxfp4.h"

namespace lockstep::compute {
namespace {

constexpr int kMaxPairCount = 16;

int ExponentOf(float normal) {
  return static_cast<int>(std::bit_cast<uint32_t>(normal) >> 23 & 255) - 127;
}

double PowerOfTwo(int exponent) {
  return std::bit_cast<double>(static_cast<uint64_t>(exponent + 1023) << 52);
}

}  // namespace

float TensorCoreStep(TensorCoreFamily family, std::span<const float> a, std::span<const float> b,
                     float sum) {
  int greatest = ExponentOf(sum);
  // No operand is infinite, but the emulator also takes the rows that only pad a tile through here.
  bool is_finite = std::isfinite(sum);
  for (size_t i = 0; i < a.size(); ++i) {
    is_finite &= std::isfinite(a[i]) && std::isfinite(b[i]);
    if (a[i] != 0 && b[i] != 0) greatest = std::max(greatest, ExponentOf(a[i]) + ExponentOf(b[i]));
  }
  if (!is_finite) return std::numeric_limits<float>::quiet_NaN();

  // A double holds each product and the total exactly, and a cast to an integer truncates toward
  // zero.
  const double scale = PowerOfTwo(family.fraction_bit_count - greatest);
  auto total = static_cast<int64_t>(sum * scale);
  for (size_t i = 0; i < a.size(); ++i) total += static_cast<int64_t>(scale * a[i] * b[i]);
  constexpr uint64_t kBitsPastFp32 = (uint64_t{1} << (52 - 23)) - 1;
  const double exact = static_cast<double>(total) / scale;
  return static_cast<float>(std::bit_cast<double>(std::bit_cast<uint64_t>(exact) & ~kBitsPastFp32));
}

float ChainOfSteps(TensorCoreFamily family, std::span<const float> a, std::span<const float> b) {
  float sum = 0;
  for (size_t first = 0; first < a.size(); first += family.pair_count) {
    std::array<float, kMaxPairCount> left = {};
    std::array<float, kMaxPairCount> right = {};
    const size_t count = std::min<size_t>(family.pair_count, a.size() - first);
    std::ranges::transform(a.subspan(first, count), left.begin(), ToOperand);
    std::ranges::transform(b.subspan(first, count), right.begin(), ToOperand);
    sum = TensorCoreStep(family, std::span(left).first(count), std::span(right).first(count), sum);
  }
  return sum;
}

// As WithinOperandRange, on the bits, which is several times as fast.
void MakeBf16Operands(std::span<char> values) {
  constexpr uint16_t kLeast = std::bit_cast<uint32_t>(kLeastOperand) >> 16;
  constexpr uint16_t kGreatest = std::bit_cast<uint32_t>(kGreatestOperand) >> 16;
  for (size_t at = 0; at < values.size(); at += sizeof(Bf16)) {
    uint16_t bits = 0;
    std::memcpy(&bits, &values[at], sizeof bits);
    const uint16_t magnitude = bits & 0x7FFF;
    bits = magnitude < kLeast ? 0 : magnitude > kGreatest ? 0x7FC0 : bits;
    std::memcpy(&values[at], &bits, sizeof bits);
  }
}

void MakeMxfp4Operands(std::span<char> codes, std::span<char> scales) {
  for (size_t block = 0; block < scales.size(); ++block) {
    const float scale = WidenScale(scales[block]);
    if (0.5f * scale >= kLeastOperand && 6 * scale <= kGreatestOperand) continue;
    const std::span<char> own = codes.subspan(block * kMxfp4BlockSizeBytes, kMxfp4BlockSizeBytes);
    bool has_nan = false;
    for (char& pair : own) {
      for (const int shift : {0, 4}) {
        const float operand = WithinOperandRange(WidenCode(pair >> shift & 15) * scale);
        if (operand == 0) pair = static_cast<char>(pair & ~(15 << shift));
        has_nan |= std::isnan(operand);
      }
    }
    if (!has_nan) continue;
    scales[block] = static_cast<char>(kMxfp4NanScale);
    std::ranges::fill(own, 0);
  }
}

}  // namespace lockstep::compute
