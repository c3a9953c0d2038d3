// The definition of a recurrent layer, one token at a time. Prefill uses the same recurrence, and
// not the chunked form that rounds differently, so no way of cutting a prompt changes a bit.
//
// Every such layer starts with a short causal convolution of each channel. In LFM2 that is all. In
// Gated DeltaNet (Yang, Kautz and Hatamizadeh, 2024), SiLU follows, and the channels are queries,
// keys and values. Each value head then updates a state S of [key, value], which starts at zero:
//
//   u = β (v - α Sᵀk)      S = α S + k uᵀ      output = Sᵀq

#pragma once

#include <span>

#include "compute_service/numerics/elementwise.h"

namespace lockstep::compute {

inline constexpr int kMaxTapCount = 8;
inline constexpr int kMaxDeltaHeadSize = 128;
// A sum over a head's keys has a chain for each run of this many, and adds the chains in order.
inline constexpr int kDeltaSegmentSize = 32;

// A token's input is β's logit for each value head, then α's for each, and then the channels.
struct RecurrentSpec {
  LOCKSTEP_SHARED bool is_delta() const { return value_head_count > 0; }
  LOCKSTEP_SHARED int gate_count() const { return 2 * value_head_count; }
  LOCKSTEP_SHARED int input_size() const { return gate_count() + channel_count; }
  LOCKSTEP_SHARED int output_size() const {
    return is_delta() ? value_head_count * value_size : channel_count;
  }

  // The first channel of the query, the key and the value of a value head.
  LOCKSTEP_SHARED int QueryChannel(int head) const {
    return key_size *
           (cycles_key_heads ? head % key_head_count : head / (value_head_count / key_head_count));
  }
  LOCKSTEP_SHARED int KeyChannel(int head) const {
    return key_head_count * key_size + QueryChannel(head);
  }
  LOCKSTEP_SHARED int ValueChannel(int head) const {
    return 2 * key_head_count * key_size + head * value_size;
  }

  int channel_count = 0;
  int tap_count = 0;
  // The rest is for Gated DeltaNet.
  int key_head_count = 0;  // Divides value_head_count.
  int value_head_count = 0;
  int key_size = 0;
  int value_size = 0;
  // The value heads take the key heads in turn, as in Qwen3.5's GGUF files. Otherwise neighbouring
  // value heads share a key head.
  bool cycles_key_heads = false;
};

struct RecurrentWeights {
  // One channel of the convolution at `position`: a chain over the taps, from the oldest input that
  // exists, and then the bias. input_at(position) is a token's whole input.
  template <typename InputAt>
  LOCKSTEP_SHARED float Convolve(InputAt input_at, int position, int channel) const {
    const int oldest = position - spec.tap_count + 1;
    float sum = 0;
    for (int tap = oldest < 0 ? -oldest : 0; tap < spec.tap_count; ++tap) {
      sum = std::fma(input_at(oldest + tap)[spec.gate_count() + channel],
                     taps[tap * spec.channel_count + channel], sum);
    }
    return bias == nullptr ? sum : sum + bias[channel];
  }

  LOCKSTEP_SHARED static float Beta(const float* input, int head) { return Sigmoid(input[head]); }
  LOCKSTEP_SHARED float Alpha(const float* input, int head) const {
    return Exp(decay_rates[head] *
               Softplus(input[spec.value_head_count + head] + time_biases[head]));
  }

  RecurrentSpec spec;
  const float* taps = nullptr;         // [tap, channel], the oldest input's first.
  const float* bias = nullptr;         // [channel], or null.
  const float* decay_rates = nullptr;  // [value_head], negative.
  const float* time_biases = nullptr;  // [value_head]
};

// What a key is multiplied by, and a query too. The squares are summed as in RmsNorm.
LOCKSTEP_SHARED inline float InverseLength(float sum_of_squares) {
  return 1 / std::sqrt(sum_of_squares + 1e-6f);
}
// What a query is multiplied by after that.
LOCKSTEP_SHARED inline float QueryScale(int key_size) {
  return 1 / std::sqrt(static_cast<float>(key_size));
}

// Takes in the last token of `inputs`, which is [token, input_size] from the sequence's start.
// `state` is [value_head, key, value].
void RecurrentStep(const RecurrentWeights& weights, std::span<const float> inputs,
                   std::span<float> state, std::span<float> output);

}  // namespace lockstep::compute
