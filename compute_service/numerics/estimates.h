// Bounds on a logit that has only been estimated, and which tokens they rule out. A token that is
// ruled out cannot change what Sample chooses, so its row of the head need not be read.
//
// With w a row of the head, v a rough copy of it and h the input, |w·h - v·h| <= |w - v| |h|.
// Summing n products in FP32, in any order, adds less than n 2^-23 |w| |h| on each side. A row's
// radius is the sum of these factors of |h|, rounded up.

#pragma once

#include <span>

#include "compute_service/numerics/formats.h"
#include "compute_service/numerics/noise.h"
#include "compute_service/numerics/sampling.h"

namespace lockstep::compute {

// At least the Euclidean length. Infinite where products could overflow, which rules out nothing.
LOCKSTEP_SHARED inline float LengthBound(double sum_of_squares) {
  if (!(sum_of_squares < 0x1p120)) return kInfinity;
  return static_cast<float>(std::sqrt(sum_of_squares) * (1 + 0x1p-16) + 0x1p-126);
}

// A token's logit lies within this, unless an end is NaN.
struct Interval {
  static constexpr float kSlack = 0x1p-120f;  // For products that underflow.

  LOCKSTEP_SHARED Interval(float estimate, float radius, float input_length) {
    const float error = radius * input_length + kSlack;
    low = estimate - error;
    high = estimate + error;
  }

  float low;
  float high;
};

struct RoughRow {
  float scale;
  float radius;
};

// Rounds a row of the head to `codes`. The estimate is `scale` times their product with the input.
RoughRow RoundRowToInt8(std::span<const float> row, std::span<int8_t> codes);

// The radius where the estimate is the logit of a 16-bit mode, which rounds its input and itself.
float RadiusIn16Bits(Precision precision, std::span<const float> row);

// Whether a choice depends on nothing but the greatest logit and the greatest score.
constexpr bool CanRuleOutTokens(const SamplingQuery& query) {
  const SamplingSpec& spec = query.spec;
  return !spec.top_logprob_count && !query.given && query.adjustments.empty() &&
         (spec.temperature == 0 || (spec.top_k == 0 && spec.top_p >= 1));
}

// What the winner of such a query is known to reach.
struct Floors {
  LOCKSTEP_SHARED bool MayBeGreatest(float high) const { return !(high < logit); }

  // The greatest logit's own score is its noise. Rounding keeps the order, so no score exceeds the
  // one that is worked out here.
  LOCKSTEP_SHARED bool MayWin(float high, float temperature, float own_noise) const {
    return !((high - logit) / temperature + own_noise < noise);
  }

  float logit = -kInfinity;  // The greatest lower end among the allowed tokens.
  float noise = kInfinity;   // The least among the tokens that may be greatest.
};

}  // namespace lockstep::compute
