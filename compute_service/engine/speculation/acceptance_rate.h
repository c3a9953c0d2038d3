// A moving average of how often some kind of guess is right.

#pragma once

namespace lockstep::compute {

class AcceptanceRate {
 public:
  // The weight that earlier guesses keep with each new one, within a request.
  static constexpr float kDecay = 0.96f;

  void Observe(bool is_right, float decay = kDecay) {
    Fade(decay);
    right_count_ += is_right ? 1.f : 0.f;
    ++count_;
  }

  // Moves the estimate back towards its prior.
  void Fade(float decay = kDecay) {
    right_count_ *= decay;
    count_ *= decay;
  }

  // `prior` counts as a few observations.
  float Estimate(float prior) const {
    constexpr float kPriorWeight = 6;
    return (right_count_ + kPriorWeight * prior) / (count_ + kPriorWeight);
  }

 private:
  float right_count_ = 0;
  float count_ = 0;
};

}  // namespace lockstep::compute
