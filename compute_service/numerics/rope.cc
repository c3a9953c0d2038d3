#include "compute_service/numerics/rope.h"

#include <algorithm>
#include <numbers>

#include "compute_service/numerics/elementary.h"

// A frequency's last bit is multiplied by the position, so each step here rounds to FP32 where
// transformers does: models were trained with those roundings.

namespace lockstep::compute {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

float Llama3Frequency(const RopeSpec& spec, float frequency) {
  const auto factor = static_cast<float>(spec.factor);
  const float wavelength = 1 / frequency * static_cast<float>(kTurn);
  const float turns = 1 / wavelength * static_cast<float>(spec.original_context_token_count);
  if (turns > spec.fast_turns) return frequency;
  if (turns < spec.slow_turns) return frequency / factor;
  const float kept = (turns - static_cast<float>(spec.slow_turns)) /
                     static_cast<float>(spec.fast_turns - spec.slow_turns);
  return (1 - kept) * frequency / factor + kept * frequency;
}

float YarnFrequency(const RopeSpec& spec, int head_size, int pair, float period) {
  const auto pair_that_turns = [&](double turns) {
    return head_size * LogOfDouble(spec.original_context_token_count / (turns * kTurn)) /
           (2 * LogOfDouble(spec.theta));
  };
  double low = pair_that_turns(spec.fast_turns);
  double high = pair_that_turns(spec.slow_turns);
  low = std::max(spec.round_ramp ? std::floor(low) : low, 0.0);
  high = std::min(spec.round_ramp ? std::ceil(high) : high, head_size - 1.0);
  const auto width = static_cast<float>(low == high ? 0.001 : high - low);
  const float ramp = (static_cast<float>(pair) - static_cast<float>(low)) / width;
  const float kept = 1 - std::clamp(ramp, 0.f, 1.f);
  return 1 / (static_cast<float>(spec.factor) * period) * (1 - kept) + 1 / period * kept;
}

float Frequency(const RopeSpec& spec, int head_size, int pair, RopeLength length) {
  if (pair >= head_size / 2 - spec.still_pair_count) return 0;
  const float power = static_cast<float>(2 * pair) / static_cast<float>(head_size);
  const auto period = static_cast<float>(ExpOfDouble(power * LogOfDouble(spec.theta)));
  switch (spec.scaling) {
    case RopeSpec::Scaling::kLinear:
      return 1 / period / static_cast<float>(spec.factor);
    case RopeSpec::Scaling::kLlama3:
      return Llama3Frequency(spec, 1 / period);
    case RopeSpec::Scaling::kYarn:
      return YarnFrequency(spec, head_size, pair, period);
    case RopeSpec::Scaling::kDivisors:
      return 1 / period / spec.divisors[pair];
    case RopeSpec::Scaling::kLongRope:
      return 1 /
             ((length == RopeLength::kLong ? spec.long_divisors : spec.divisors)[pair] * period);
    case RopeSpec::Scaling::kNone:
      break;
  }
  return 1 / period;
}

}  // namespace

double YarnAmplitude(double factor, double weight) {
  return factor <= 1 ? 1 : 0.1 * weight * LogOfDouble(factor) + 1;
}

RopeTable::RopeTable(const RopeSpec& spec, int head_size)
    : amplitude_(static_cast<float>(spec.amplitude)),
      query_growth_(spec.query_growth),
      original_context_token_count_(spec.original_context_token_count) {
  for (int pair = 0; pair < head_size / 2; ++pair) {
    frequencies_.push_back(Frequency(spec, head_size, pair, RopeLength::kShort));
    long_frequencies_.push_back(Frequency(spec, head_size, pair, RopeLength::kLong));
  }
}

void RopeTable::FillRow(int position, std::span<float> row, RopeLength length) const {
  const std::vector<float>& frequencies =
      length == RopeLength::kLong ? long_frequencies_ : frequencies_;
  float amplitude = amplitude_;
  if (query_growth_ != 0) {
    const int context_count = 1 + position / original_context_token_count_;
    amplitude *= static_cast<float>(1 + query_growth_ * LogOfDouble(context_count));
  }
  for (size_t pair = 0; pair < frequencies.size(); ++pair) {
    const SineAndCosine turn = SinCos(static_cast<float>(position) * frequencies[pair]);
    row[pair] = static_cast<float>(turn.cosine) * amplitude;
    row[frequencies.size() + pair] = static_cast<float>(turn.sine) * amplitude;
  }
}

}  // namespace lockstep::compute
