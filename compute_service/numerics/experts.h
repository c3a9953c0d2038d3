// The scalar definition of a mixture of experts: which experts a token is routed to, and how their
// outputs are combined.

#pragma once

#include <span>

namespace lockstep::compute {

inline constexpr int kMaxExpertCount = 1024;

struct RoutingSpec {
  // The numbers go into a model's fingerprint, so they never change.
  enum class Softmax { kOverChosen = 0, kOverAll = 1 };

  int expert_count = 0;
  int chosen_count = 0;  // For each token.
  Softmax softmax = Softmax::kOverChosen;
};

// Chooses the experts with the greatest logits, the lowest id on a tie, and lists them by rising
// id. A weight is Exp(logit - maximum) over the total of those, added by rising id. A NaN among the
// logits makes every weight NaN; the ids stay valid. It allocates nothing.
void Route(const RoutingSpec& spec, std::span<const float> logits, std::span<int> experts,
           std::span<float> weights);

// One element of the layer's output: a chain over the chosen experts' outputs, then the residual.
float MixOutput(std::span<const float> outputs, std::span<const float> weights, float residual);

}  // namespace lockstep::compute
