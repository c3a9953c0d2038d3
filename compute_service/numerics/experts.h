// The scalar definition of a mixture of experts: which experts a token is routed to, and how their
// outputs are combined.

#pragma once

#include <span>

#include "compute_service/numerics/elementwise.h"

namespace lockstep::compute {

inline constexpr int kMaxExpertCount = 1024;

struct RoutingSpec {
  // The numbers go into a model's fingerprint, so they never change.
  enum class Weighting { kSoftmaxOfChosen = 0, kSoftmaxOfAll = 1, kSigmoid = 2 };

  LOCKSTEP_SHARED bool is_sigmoid() const { return weighting == Weighting::kSigmoid; }
  // The experts with the greatest scores are chosen.
  LOCKSTEP_SHARED float ScoreOf(float logit, int expert) const {
    if (!is_sigmoid()) return logit;
    return biases == nullptr ? Sigmoid(logit) : Sigmoid(logit) + biases[expert];
  }
  LOCKSTEP_SHARED float MassOf(float logit, float maximum) const {
    return is_sigmoid() && !std::isnan(maximum) ? Sigmoid(logit) : Exp(logit - maximum);
  }
  LOCKSTEP_SHARED float WeightOf(float mass, float total, int expert) const {
    const float share = mass / (is_sigmoid() ? total + 1e-6f : total);
    return scales == nullptr ? share : share * scales[expert];
  }

  int expert_count = 0;
  int chosen_count = 0;  // For each token.
  Weighting weighting = Weighting::kSoftmaxOfChosen;
  // These are one layer's weights. Each is [expert], or null.
  const float* biases = nullptr;
  const float* scales = nullptr;
};

// Chooses the experts, the lowest id on a tie, and lists them by rising id. The masses are added by
// rising id too. A NaN among the logits makes every weight NaN; the ids stay valid. It allocates
// nothing.
void Route(const RoutingSpec& spec, std::span<const float> logits, std::span<int> experts,
           std::span<float> weights);

// One element of the layer's output: a chain over the chosen experts' outputs, then the residual.
float MixOutput(std::span<const float> outputs, std::span<const float> weights, float residual);

}  // namespace lockstep::compute
