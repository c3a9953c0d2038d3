// The mathematics of the certified head: error bounds on estimated logits, and the tokens that
// those bounds rule out. A token that is ruled out cannot change what Sample chooses, so its row of
// the LM head need not be read.
//
// Let w be a row of the head, v its approximate copy and h the input. By Cauchy-Schwarz,
//
//   |w·h - v·h| <= |w - v| |h|
//
// Summing n products in FP32, in any order, adds an error of less than n 2^-23 |w| |h| on each
// side. A row's radius is the sum of these factors of |h|, rounded up. So the exact logit lies
// within radius × |h| of the estimate.
//
// For example, in greedy decoding with estimates of 9.0, 8.8 and 5.0 and an error of at most 0.2
// each, the best logit is at least 8.8. The third token reaches at most 5.2, so only the first two
// are computed exactly.

#pragma once

#include <span>

#include "compute_service/numerics/elementwise.h"
#include "compute_service/numerics/formats.h"
#include "compute_service/numerics/noise.h"
#include "compute_service/numerics/sampling.h"

namespace lockstep::compute {

// An upper bound on a vector's Euclidean length. It is infinite if products could overflow, and
// then no token is ruled out.
LOCKSTEP_SHARED inline float LengthBound(double sum_of_squares) {
  if (!(sum_of_squares < 0x1p120)) return kInfinity;
  return static_cast<float>(std::sqrt(sum_of_squares) * (1 + 0x1p-16) + 0x1p-126);
}

// The range that contains a token's exact logit, unless either end is NaN.
struct Interval {
  static constexpr float kSlack = 0x1p-120f;  // For products that underflow.

  // CapLogit is monotonic only up to its rounding errors, which stay below this share of the cap.
  static constexpr float kCapSlack = 0x1p-18f;

  // `estimate` has not been capped. A `cap` of 0 is none.
  LOCKSTEP_SHARED Interval(float estimate, float radius, float input_length, float cap = 0) {
    const float error = radius * input_length + kSlack;
    low = estimate - error;
    high = estimate + error;
    if (cap == 0) return;
    low = CapLogit(low, cap) - cap * kCapSlack;
    high = CapLogit(high, cap) + cap * kCapSlack;
  }

  float low;
  float high;
};

struct QuantizedRow {
  float scale;
  float radius;
};

// Rounds a row of the head to `codes`. The estimate is `scale` times their product with the input.
QuantizedRow RoundRowToInt8(std::span<const float> row, std::span<int8_t> codes);

// The radius where the estimate is the logit of a 16-bit mode, which rounds its input and itself.
float RadiusIn16Bits(Precision precision, std::span<const float> row);

// Whether the sampled token depends only on the greatest logit and the greatest score (the scaled
// logit plus Gumbel noise). Top-k, top-p and logprobs, for example, need the other logits too.
constexpr bool CanRuleOutTokens(const SamplingQuery& query) {
  const SamplingSpec& spec = query.spec;
  return !spec.top_logprob_count && !query.given && query.adjustments.empty() &&
         (spec.temperature == 0 || (spec.top_k == 0 && spec.top_p >= 1));
}

// Lower bounds on the greatest logit and on the winning score of such a query. `high` is the upper
// end of a token's Interval.
struct Floors {
  LOCKSTEP_SHARED bool MayBeGreatest(float high) const { return !(high < logit); }

  // The token with the greatest logit has a score equal to its noise, so the winner scores at least
  // `noise`. Rounding is monotonic, so a token's real score cannot exceed the bound that is
  // computed here.
  LOCKSTEP_SHARED bool MayWin(float high, float temperature, float own_noise) const {
    return !((high - logit) / temperature + own_noise < noise);
  }

  float logit = -kInfinity;  // The greatest lower end among the allowed tokens.
  float noise = kInfinity;   // The least noise among the tokens that may have the greatest logit.
};

}  // namespace lockstep::compute
