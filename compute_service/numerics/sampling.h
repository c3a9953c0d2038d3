// The scalar definition of sampling: from a row of logits to a token and its logprobs.
//
// The order is logit bias, penalties, mask, temperature, top-k, top-p and min-p. The token is then
// drawn by the Gumbel-max trick: each remaining token scores (logit - maximum) / temperature plus
// its own Gumbel noise (noise.h), and the highest score wins. That is the same as sampling from the
// softmax. Ties go to the lowest token id. Probabilities are summed as integers (see Mass), so the
// order of summation cannot change a result.

#pragma once

#include <algorithm>
#include <array>
#include <cstdint>
#include <optional>
#include <span>

#include "common/tokens/token_mask.h"
#include "compute_service/numerics/elementary.h"

namespace lockstep::compute {

inline constexpr int kMaxTopLogprobCount = 64;

struct SamplingSpec {
  float temperature = 0;  // 0 means greedy decoding.
  int top_k = 0;          // 0 keeps all.
  float top_p = 1;
  float min_p = 0;
  uint64_t seed = 0;
  uint32_t sample_index = 0;  // Tells apart several samples of one request.
  // When set: the chosen token's logprob, and those of this many of the best tokens.
  std::optional<int> top_logprob_count;
};

struct TokenLogprob {
  TokenId id = 0;
  float logprob = 0;

  bool operator==(const TokenLogprob&) const = default;
};

// The set of tokens over which logprobs are normalized.
enum class LogprobBase {
  kAllowedTokens,  // Under a constraint.
  kWholeRow,       // Every finite logit, padding too: the model's own distribution.
};

// What a bias and the penalties do to one token's logit.
struct Adjustment {
  LOCKSTEP_SHARED float Of(float logit) const {
    logit += bias;
    return (logit > 0 ? logit / repetition : logit * repetition) - penalty;
  }

  TokenId token = 0;
  float bias = 0;
  float repetition = 1;
  float penalty = 0;
};

// The token's index in `adjustments`, or -1.
LOCKSTEP_SHARED inline int FindAdjustment(TokenId token, std::span<const Adjustment> adjustments) {
  int low = 0;
  for (int high = static_cast<int>(adjustments.size()); low < high;) {
    const int middle = (low + high) / 2;
    if (adjustments[middle].token == token) return middle;
    if (adjustments[middle].token < token) {
      low = middle + 1;
    } else {
      high = middle;
    }
  }
  return -1;
}

struct SamplingQuery {
  SamplingSpec spec;
  int position = 0;                 // The index in the whole sequence of the token being sampled.
  const TokenMask* mask = nullptr;  // Allows at least one token, and is no wider than the logits.
  LogprobBase logprob_base = LogprobBase::kAllowedTokens;
  std::span<const Adjustment> adjustments;  // Sorted by token id.
  // Used to score a given text: this token is chosen whether or not the mask allows it, and nothing
  // is sampled.
  std::optional<TokenId> given;
  float margin = 0;  // See Choice::is_close.
};

struct Choice {
  bool finite = false;  // False if an allowed logit was infinite or NaN; nothing else is set then.
  bool is_close = false;  // The two best allowed logits are less than the margin apart.
  TokenId token = 0;
  float logit = 0;  // Before any adjustment.
  // Logprobs are taken before the temperature.
  float logprob = 0;
  int top_count = 0;
  std::array<TokenLogprob, kMaxTopLogprobCount> top = {};

  bool operator==(const Choice&) const = default;
};

struct Candidate {
  float logit;
  TokenId token;
};

constexpr bool RanksAbove(const Candidate& a, const Candidate& b) {
  return a.logit > b.logit || (a.logit == b.logit && a.token < b.token);
}

// A token's unnormalized probability in fixed point, so that the order of summation cannot change a
// total. `weight` is exp(logit - maximum), which is at most 1.
constexpr int64_t Mass(float weight) { return static_cast<int64_t>(weight * 0x1p32f); }

// Top-p keeps a token if the mass of the tokens ranked above it is less than this limit. The limit
// is at least 1.
LOCKSTEP_SHARED inline int64_t TopPLimit(float top_p, int64_t total_mass) {
  const double limit = std::ceil(static_cast<double>(top_p) * static_cast<double>(total_mass));
  return std::max<int64_t>(1, static_cast<int64_t>(limit));
}

// The greatest logit and the total mass of the tokens in a LogprobBase.
struct Normalizer {
  float maximum;
  int64_t total_mass;
};

// Sets the logprobs of a choice that holds its adjusted logit. `best` is ranked.
LOCKSTEP_SHARED inline void SetLogprobs(std::span<const Candidate> best, int top_count,
                                        Normalizer normalizer, Choice& choice) {
  const float log_total = Log(static_cast<float>(normalizer.total_mass) * 0x1p-32f);
  const auto logprob = [&](float logit) { return logit - normalizer.maximum - log_total; };
  choice.logprob = logprob(choice.logit);
  choice.top_count = std::min(top_count, static_cast<int>(best.size()));
  for (int i = 0; i < choice.top_count; ++i)
    choice.top[i] = {best[i].token, logprob(best[i].logit)};
}

Choice Sample(std::span<const float> raw_logits, const SamplingQuery& query);

}  // namespace lockstep::compute
