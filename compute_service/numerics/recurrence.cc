#include "compute_service/numerics/recurrence.h"

#include <vector>

#include "compute_service/numerics/operations.h"

namespace lockstep::compute {
namespace {

std::vector<float> UnitVector(std::span<const float> values) {
  std::array<float, kRowChainCount> chains = {};
  for (size_t i = 0; i < values.size(); ++i) {
    chains[i % kRowChainCount] = std::fma(values[i], values[i], chains[i % kRowChainCount]);
  }
  const float factor = InverseLength(FoldChains(chains));
  std::vector<float> unit(values.begin(), values.end());
  for (float& value : unit) value *= factor;
  return unit;
}

// The product of `factors` with the column of a state that starts at `column`.
float SumOverKeys(std::span<const float> factors, const float* column, size_t stride) {
  float sum = 0;
  for (size_t begin = 0; begin < factors.size(); begin += kDeltaSegmentSize) {
    float chain = 0;
    for (size_t i = begin; i < std::min(factors.size(), begin + kDeltaSegmentSize); ++i) {
      chain = std::fma(column[i * stride], factors[i], chain);
    }
    sum += chain;
  }
  return sum;
}

}  // namespace

void RecurrentStep(const RecurrentWeights& weights, std::span<const float> inputs,
                   std::span<float> state, std::span<float> output) {
  const RecurrentSpec& spec = weights.spec;
  const int position = static_cast<int>(inputs.size()) / spec.input_size() - 1;
  const auto input_at = [&](int at) { return &inputs[at * spec.input_size()]; };
  std::vector<float> channels(spec.channel_count);
  for (int i = 0; i < spec.channel_count; ++i)
    channels[i] = weights.Convolve(input_at, position, i);
  if (!spec.is_delta()) return void(std::ranges::copy(channels, output.begin()));

  for (float& value : channels) value = Silu(value);
  const size_t key_size = spec.key_size;
  for (int head = 0; head < spec.value_head_count; ++head) {
    std::vector<float> query = UnitVector({&channels[spec.QueryChannel(head)], key_size});
    for (float& value : query) value *= QueryScale(spec.key_size);
    const std::vector<float> key = UnitVector({&channels[spec.KeyChannel(head)], key_size});
    const float alpha = weights.Alpha(input_at(position), head);
    const float beta = RecurrentWeights::Beta(input_at(position), head);
    for (int j = 0; j < spec.value_size; ++j) {
      float* column = &state[head * key_size * spec.value_size + j];
      const float recalled = alpha * SumOverKeys(key, column, spec.value_size);
      const float update = beta * (channels[spec.ValueChannel(head) + j] - recalled);
      for (size_t i = 0; i < key_size; ++i) {
        float& element = column[i * spec.value_size];
        element = std::fma(key[i], update, alpha * element);
      }
      output[head * spec.value_size + j] = SumOverKeys(query, column, spec.value_size);
    }
  }
}

}  // namespace lockstep::compute
