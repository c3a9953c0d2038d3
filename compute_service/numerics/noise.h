// The random noise for sampling by the Gumbel-max trick (sampling.h).
//
// The generator is counter-based: a token's noise is a pure function of the seed, the sample index,
// the position in the sequence and the token id. There is no generator state, so batching,
// preemption and speculative decoding cannot change a draw, and one token's noise can be computed
// without that of the others.

#pragma once

#include <array>
#include <cstdint>
#include <utility>

#include "common/tokens/token_mask.h"
#include "compute_service/numerics/sampling.h"

namespace lockstep::compute {

using PhiloxBlock = std::array<uint32_t, 4>;

// Philox4x32-10 (Salmon et al., 2011). The key's low half is its first word.
constexpr PhiloxBlock Philox(PhiloxBlock counter, uint64_t key) {
  auto key_low = static_cast<uint32_t>(key);
  auto key_high = static_cast<uint32_t>(key >> 32);
  for (int round = 0; round < 10; ++round) {
    const uint64_t first = uint64_t{0xD2511F53} * counter[0];
    const uint64_t second = uint64_t{0xCD9E8D57} * counter[2];
    counter = {
        static_cast<uint32_t>(second >> 32) ^ counter[1] ^ key_low, static_cast<uint32_t>(second),
        static_cast<uint32_t>(first >> 32) ^ counter[3] ^ key_high, static_cast<uint32_t>(first)};
    key_low += 0x9E3779B9;
    key_high += 0xBB67AE85;
  }
  return counter;
}

// The random bits of four consecutive token ids, of which `token` uses word token % 4. `position`
// is the index in the whole sequence of the token being sampled.
constexpr PhiloxBlock NoiseBlock(uint64_t seed, uint32_t sample_index, int position,
                                 TokenId token) {
  return Philox(
      {static_cast<uint32_t>(token / 4), static_cast<uint32_t>(position), sample_index, 0}, seed);
}

// Selects the word without indexing the array, since that would put the block in a GPU's slow local
// memory.
constexpr uint32_t NoiseBits(const SamplingQuery& query, TokenId token) {
  const PhiloxBlock block =
      NoiseBlock(query.spec.seed, query.spec.sample_index, query.position, token);
  const int word = token % 4;
  return word < 2 ? (word == 0 ? block[0] : block[1]) : (word == 2 ? block[2] : block[3]);
}

// NoiseBits for tokens that come in order, with one block for four of them.
class NoiseReader {
 public:
  explicit NoiseReader(const SamplingQuery& query) : query_(query) {}

  uint32_t BitsOf(TokenId token) {
    if (std::exchange(group_, token / 4) != token / 4) {
      block_ = NoiseBlock(query_.spec.seed, query_.spec.sample_index, query_.position, token);
    }
    return block_[token % 4];
  }

 private:
  const SamplingQuery& query_;
  TokenId group_ = -1;
  PhiloxBlock block_ = {};
};

// No noise exceeds this.
inline constexpr float kNoiseBound = 16.7f;

// A cheap upper bound on Gumbel(bits). It is far below kNoiseBound for all but 1 in 256 values.
constexpr float NoiseBoundOf(uint32_t bits) { return bits < 0xFF000000 ? 5.6f : kNoiseBound; }

// Takes 23 bits, since with 24 the uniform number could round to 1.
LOCKSTEP_SHARED inline float Gumbel(uint32_t bits) {
  const float uniform = (static_cast<float>(bits >> 9) + 0.5f) * 0x1p-23f;
  return -Log(-Log(uniform));
}

}  // namespace lockstep::compute
