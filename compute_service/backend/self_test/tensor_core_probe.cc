#include "compute_service/backend/self_test/tensor_core_probe.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <random>

namespace lockstep::compute {
namespace {

constexpr int kStepInputCount = 16;

class RandomTiles {
 public:
  explicit RandomTiles(uint64_t seed) : random_(seed) {}

  TensorCoreTile Next() {
    constexpr std::array kSpreads = {0, 2, 7, 13, 40};
    spread_ = kSpreads[random_() % kSpreads.size()];
    zero_percent_ = static_cast<int>(random_() % 3) * 45;
    const int left = Between(-40, 39);
    const int right = Between(-40, 39);
    const bool cancels = random_() % 4 == 0;
    TensorCoreTile tile;
    for (auto& row : tile.a) {
      for (int k = 0; k < kStepInputCount; ++k) {
        row[k] = cancels && k % 4 == 1 ? -row[k - 1] : Operand(left);
      }
    }
    for (auto& row : tile.b) {
      for (int k = 0; k < kStepInputCount; ++k) {
        row[k] = cancels && k % 4 == 1 ? row[k - 1] : Operand(right);
      }
    }
    // A chain's sum is a multiple of 2^-94, the least bit of any product.
    for (auto& row : tile.sums) {
      for (float& sum : row) {
        const int exponent =
            std::clamp(left + right + Between(-2 * spread_, 2 * spread_ + 8), -94, 88);
        sum = Number(exponent, std::min(23, exponent + 94));
      }
    }
    return tile;
  }

 private:
  int Between(int low, int high) { return low + static_cast<int>(random_() % (high - low + 1)); }

  float Number(int exponent, int fraction_bit_count) {
    if (Between(0, 99) < zero_percent_) return 0;
    const int one = 1 << fraction_bit_count;
    const int fraction = std::clamp(Between(-one / 8, one + one / 8), 0, one - 1);
    const float size =
        std::ldexp(static_cast<float>(one + fraction), exponent - fraction_bit_count);
    return random_() % 2 == 0 ? size : -size;
  }

  float Operand(int exponent) {
    return Number(std::clamp(exponent + Between(-spread_, spread_), -40, 39), 7);
  }

  std::mt19937_64 random_;
  int spread_ = 0;  // Of the exponents.
  int zero_percent_ = 0;
};

}  // namespace

absl::StatusOr<int64_t> ProbeTensorCores(GpuDevice& gpu, Precision mode, int tile_count,
                                         uint64_t seed) {
  const TensorCoreFamily family = FamilyOf(mode);
  RandomTiles random(seed);
  std::vector<TensorCoreTile> tiles(tile_count);
  for (TensorCoreTile& tile : tiles) tile = random.Next();
  std::vector<TensorCoreTile> results = tiles;
  RETURN_IF_ERROR(gpu.MultiplyTiles(results));

  int64_t count = 0;
  int64_t wrong_count = 0;
  std::string first_wrong;
  for (size_t index = 0; index < tiles.size(); ++index) {
    for (int at = 0; at < 16 * 8; ++at, ++count) {
      const std::span<const float> a = tiles[index].a[at / 8];
      const std::span<const float> b = tiles[index].b[at % 8];
      const float start = tiles[index].sums[at / 8][at % 8];
      const float tested = results[index].sums[at / 8][at % 8];
      float sum = start;
      for (int k = 0; k < kStepInputCount; k += family.pair_count) {
        sum = TensorCoreStep(family, a.subspan(k, family.pair_count),
                             b.subspan(k, family.pair_count), sum);
      }
      if (std::bit_cast<uint32_t>(sum) == std::bit_cast<uint32_t>(tested)) continue;
      if (wrong_count++ > 0) continue;
      first_wrong = fmt::format("{:a} + [{:a}] times [{:a}] gives {:a}, not {:a}", start,
                                fmt::join(a, " "), fmt::join(b, " "), tested, sum);
    }
  }
  if (wrong_count == 0) return count;
  return Error(absl::StatusCode::kFailedPrecondition,
               "its tensor cores do not sum as this precision defines, so use --precision fp32: {} "
               "of {} sums differ, such as {}",
               wrong_count, count, first_wrong);
}

}  // namespace lockstep::compute
