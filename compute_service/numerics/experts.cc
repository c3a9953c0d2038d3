#include "compute_service/numerics/experts.h"

#include <algorithm>
#include <bitset>

#include "compute_service/numerics/operations.h"

namespace lockstep::compute {

void Route(const RoutingSpec& spec, std::span<const float> logits, std::span<int> experts,
           std::span<float> weights) {
  std::array<float, kMaxExpertCount> scores;
  for (int expert = 0; expert < spec.expert_count; ++expert) {
    scores[expert] = spec.ScoreOf(logits[expert], expert);
  }
  std::bitset<kMaxExpertCount> chosen;
  for (int choice = 0; choice < spec.chosen_count; ++choice) {
    int best = -1;
    for (int expert = 0; expert < spec.expert_count; ++expert) {
      if (!chosen[expert] && (best < 0 || scores[expert] > scores[best])) best = expert;
    }
    chosen[best] = true;
  }
  float maximum = -kInfinity;
  for (const float logit : logits) maximum = std::isnan(logit) ? logit : std::max(maximum, logit);
  float total = 0;
  for (int expert = 0, choice = 0; expert < spec.expert_count; ++expert) {
    if (!chosen[expert] && spec.weighting != RoutingSpec::Weighting::kSoftmaxOfAll) continue;
    const float mass = spec.MassOf(logits[expert], maximum);
    total += mass;
    if (!chosen[expert]) continue;
    experts[choice] = expert;
    weights[choice++] = mass;
  }
  for (size_t i = 0; i < weights.size(); ++i)
    weights[i] = spec.WeightOf(weights[i], total, experts[i]);
}

float MixOutput(std::span<const float> outputs, std::span<const float> weights, float residual) {
  return Chain(weights, outputs) + residual;
}

}  // namespace lockstep::compute
