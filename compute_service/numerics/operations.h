// The definition of each operation of the forward pass, in scalar code. Every kernel equals these
// functions bit for bit.
//
// Floating-point addition is not associative, so the order of every sum is fixed. A "chain" is a
// dot product that starts at +0 and does one fused multiply-add (FMA) per element, in order. A
// "segment" is a run of kSegmentSize inputs of a linear layer that forms one chain. In the
// tensor-core modes, the chains of linear layers and of attention use tensor-core steps instead of
// FMAs (tensor_cores.h).
//
// Saved digests depend on all of numerics/, so a change to any result needs a new
// kArithmeticVersion.

#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <span>

#include "compute_service/numerics/elementwise.h"
#include "compute_service/numerics/formats.h"
#include "compute_service/numerics/grouped_weights.h"
#include "compute_service/numerics/mxfp4.h"
#include "compute_service/numerics/tensor_cores.h"

namespace lockstep::compute {

inline constexpr int kArithmeticVersion = 1;

inline constexpr int kSegmentSize = 256;         // Elements in one chain of a linear output.
inline constexpr int kRowChainCount = 32;        // Chains in a sum along a row.
inline constexpr int kAttentionBlockSize = 128;  // Positions that share a softmax maximum.

float Chain(std::span<const float> a, std::span<const float> b);

// One output of a linear layer: a chain for each segment; the segments added in order, then the
// bias, then the residual.
float LinearOutput(Precision precision, std::span<const float> input,
                   std::span<const float> weights, std::optional<float> bias,
                   std::optional<float> residual);

// The same with MXFP4 weights. Within a segment, each block takes `sum = fma(block, scale, sum)`.
// In FP32, `block` is a chain over the unscaled codes. In int8, it is the exact sum of the doubled
// codes times the input's codes, and `scale` is the weights' scale times half the input's.
// The tensor-core modes widen the weights with their scales, and take them as any others.
float LinearOutput(Precision precision, std::span<const float> input, Mxfp4Values weights,
                   std::optional<float> bias, std::optional<float> residual);

// The same with group-quantized weights. In FP32 they are expanded, and taken as any others. In
// int8, each group takes `sum = fma(products, scale * a, sum)` within its segment, and then, if it
// has an offset, `sum = fma(offset, a * codes, sum)`. Here `a` is the scale of the inputs' block of
// 32, `products` the exact sum of the weights' codes times the inputs', and `codes` that of the
// inputs' codes. FP8 weights have only the FP32 rule.
float LinearOutput(Precision precision, std::span<const float> input,
                   std::span<const WeightGroup> groups, std::optional<float> bias,
                   std::optional<float> residual);

// Finishes a sum along a row, in which element i was added to chain i mod 32. The chains are added
// as a tree, the upper half onto the lower half.
inline float FoldChains(std::array<float, kRowChainCount>& chains) {
  for (int half = kRowChainCount / 2; half > 0; half /= 2) {
    for (int i = 0; i < half; ++i) chains[i] += chains[i + half];
  }
  return chains[0];
}

LOCKSTEP_SHARED inline float InverseRootMeanSquare(float sum_of_squares, int count, float epsilon) {
  return 1 / std::sqrt(sum_of_squares / static_cast<float>(count) + epsilon);
}

void RmsNorm(std::span<const float> input, std::span<const float> weights, float epsilon,
             std::span<float> output);

// Applies the rotary embedding to one pair of a head. Elements i and i + rotary_size / 2 are pair
// i.
LOCKSTEP_SHARED inline void Rotate(float cosine, float sine, float& first, float& second) {
  const float turned = first * cosine - second * sine;
  second = second * cosine + first * sine;
  first = turned;
}

struct GateClamp {
  float slope = 0;
  float limit = 0;
};

// gpt-oss's gate.
LOCKSTEP_SHARED inline float ClampedGate(float gate, float up, GateClamp clamp) {
  gate = std::min(gate, clamp.limit);
  return gate / (1 + Exp(-clamp.slope * gate)) * (std::clamp(up, -clamp.limit, clamp.limit) + 1);
}

struct GateSpec {
  LOCKSTEP_SHARED float Of(float gate, float up) const {
    if (clamp) return ClampedGate(gate, up, *clamp);
    return gate / (1 + Exp(-(is_gelu ? GeluArgument(gate) : gate))) * up;
  }

  // With neither of these, the gate is SwiGLU.
  std::optional<GateClamp> clamp;
  bool is_gelu = false;
};

// Turns one token's key or value of one head into what attention reads back from the cache.
void RoundToKvType(KvType type, std::span<float> head);

// The state of an online softmax over some positions: their maximum, and the total that the output
// is not yet divided by.
struct Softmax {
  // After a Fold, each output becomes fma(block_output, block, output * earlier).
  struct Factors {
    float earlier;
    float block;
  };

  // An attention sink is an extra logit that has no value vector.
  LOCKSTEP_SHARED static Softmax Start(std::optional<float> sink) {
    return sink ? Softmax{*sink, 1} : Softmax();
  }

  LOCKSTEP_SHARED Factors Fold(const Softmax& block) {
    const float greater = std::max(maximum, block.maximum);
    const Factors factors = {Exp(maximum - greater), Exp(block.maximum - greater)};
    maximum = greater;
    total = std::fma(block.total, factors.block, total * factors.earlier);
    return factors;
  }

  float maximum = -kInfinity;
  float total = 0;
};

struct AttentionSpec {
  int query_head_count = 0;
  int kv_head_count = 0;  // Divides query_head_count; neighbouring query heads share a KV head.
  int head_size = 0;
  float scale = 0;
  int window_token_count = 0;  // The query's own position included. 0 sees everything before it.
  // Where a Batch has this layer's inputs: which of its page tables, and how many of each row's
  // cosines and sines belong to the rope tables before this layer's.
  int cache_group = 0;
  int rope_offset = 0;
  int query_rope_offset = 0;  // From the keys' table to the queries', if they have their own.
  int unrotated_size = 0;     // The rope leaves this many of a head's last elements alone.
  // An earlier layer whose keys and values this one reads in place of its own, or -1.
  int kv_source_layer = -1;

  LOCKSTEP_SHARED int rotary_size() const { return head_size - unrotated_size; }
  LOCKSTEP_SHARED int FirstVisiblePosition(int position) const {
    const bool all = window_token_count == 0 || position < window_token_count;
    return all ? 0 : position - window_token_count + 1;
  }
};

// One query head at `position`. `keys` and `values` are [position + 1, head_size]. In the
// tensor-core modes, the steps over the values start at multiples of their length in the sequence.
void Attend(Precision precision, const AttentionSpec& spec, int position, std::optional<float> sink,
            std::span<const float> query, std::span<const float> keys,
            std::span<const float> values, std::span<float> output);

}  // namespace lockstep::compute
