// The activation functions, and the operations that work on one element at a time.

#pragma once

#include "compute_service/numerics/elementary.h"

namespace lockstep::compute {

LOCKSTEP_SHARED inline float Sigmoid(float x) { return 1 / (1 + Exp(-x)); }

LOCKSTEP_SHARED inline float Silu(float x) { return x / (1 + Exp(-x)); }

// The tanh form of GELU is x times the sigmoid of a cubic in x, with these coefficients.
inline constexpr float kGeluLinear = 1.5957691216f;
inline constexpr float kGeluCubic = 0.0713548163f;

LOCKSTEP_SHARED inline float GeluArgument(float x) {
  return x * std::fma(x * x, kGeluCubic, kGeluLinear);
}

// ln(1 + e^x). The last factor undoes the rounding of the sum, which would swamp a small result.
LOCKSTEP_SHARED inline float Softplus(float x) {
  if (!(x <= 20)) return x;
  const float power = Exp(x);
  const float sum = 1 + power;
  return sum == 1 ? power : Log(sum) * (power / (sum - 1));
}

// cap * tanh(logit / cap). An infinite logit gives NaN, so that the cap hides no overflow.
LOCKSTEP_SHARED inline float CapLogit(float logit, float cap) {
  return std::fma(logit, 0.f, cap * (1 - 2 / (1 + Exp(logit * (2 / cap)))));
}

// A function of one element, x, or of two, x and y.
struct Elementwise {
  enum class Kind { kScale, kAdd, kMultiply, kSigmoidGate, kSiluGate, kGeluGate, kCap };

  LOCKSTEP_SHARED float Of(float x, float y) const {
    switch (kind) {
      case Kind::kScale:
        return x * factor;
      case Kind::kAdd:
        return std::fma(y, factor, x) * sum_factor;
      case Kind::kMultiply:
        return x * y;
      case Kind::kSigmoidGate:
        return x * Sigmoid(y);
      case Kind::kSiluGate:
        return x * Silu(y);
      case Kind::kGeluGate:
        return x * (y / (1 + Exp(-GeluArgument(y))));
      case Kind::kCap:
        break;
    }
    return CapLogit(x, factor);
  }

  Kind kind = Kind::kScale;
  float factor = 1;
  float sum_factor = 1;
};

}  // namespace lockstep::compute
