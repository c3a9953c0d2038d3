#include "compute_service/backend/cpu/sampler.h"

#include <algorithm>

#include "compute_service/numerics/noise.h"

namespace lockstep::compute {
namespace {

constexpr Candidate kBelowAll = {.logit = -kInfinity, .token = 0};

// Masked logits, in which a forbidden token has -infinity.
struct Row {
  const Kernels& kernels;
  std::span<const float> logits;
  Candidate best;

  // The mass of the tokens ranked above `cut`.
  int64_t MassAbove(Candidate cut, float temperature) const {
    int64_t mass = kernels.mass_above(logits, best.logit, temperature, cut.logit);
    if (const auto tied = std::ranges::count(logits.first(cut.token), cut.logit); tied > 0) {
      mass += tied * Mass(Exp((cut.logit - best.logit) / temperature));
    }
    return mass;
  }

  bool HasRivalWithin(float margin) const {
    // No logit below this is within the margin, however the difference rounds.
    const float floor = std::nextafter(best.logit - margin, -kInfinity);
    for (size_t token = 0;; ++token) {
      token += kernels.count_below(logits.subspan(token), floor);
      if (token == logits.size()) return false;
      if (std::cmp_not_equal(token, best.token) && best.logit - logits[token] < margin) return true;
    }
  }

  // The `count` best allowed tokens, or all of them, ranked.
  std::span<Candidate> Best(size_t count, std::span<Candidate> scratch) const {
    // Whenever the list reaches twice `count`, it is trimmed to the best `count`, and the threshold
    // for entering it rises.
    size_t size = 0;
    float floor = -kInfinity;
    for (size_t token = 0; token < logits.size(); ++token) {
      if (logits[token] <= floor) continue;
      scratch[size++] = {logits[token], static_cast<TokenId>(token)};
      if (size < 2 * count) continue;
      std::ranges::nth_element(scratch.first(size), scratch.begin() + count - 1, RanksAbove);
      floor = scratch[count - 1].logit;
      size = count;
    }
    std::ranges::sort(scratch.first(size), RanksAbove);
    return scratch.first(std::min(size, count));
  }

  // The best score among the tokens ranked above `cut` that min-p keeps.
  Candidate DrawAbove(Candidate cut, const SamplingQuery& query) const {
    const SamplingSpec& spec = query.spec;
    NoiseReader noise(query);
    // Its `logit` field holds a score.
    Candidate winner = {Gumbel(noise.BitsOf(best.token)), best.token};
    for (TokenId token = 0; token < static_cast<TokenId>(logits.size()); ++token) {
      const float scaled = (logits[token] - best.logit) / spec.temperature;
      if (scaled + kNoiseBound < winner.logit || !RanksAbove({logits[token], token}, cut)) continue;
      const uint32_t bits = noise.BitsOf(token);
      if (scaled + NoiseBoundOf(bits) < winner.logit) continue;
      const Candidate scored = {scaled + Gumbel(bits), token};
      if (RanksAbove(scored, winner) && Exp(scaled) >= spec.min_p) winner = scored;
    }
    return {logits[winner.token], winner.token};
  }
};

// Top-k and top-p each keep a prefix of the ranking. So if top-p would have dropped the winner, it
// also drops all tokens ranked below it, and the draw is repeated over the tokens above it. If
// top-p keeps the winner, that is also the winner among the kept tokens.
Candidate Draw(const Row& row, const SamplingQuery& query, std::span<Candidate> scratch) {
  const SamplingSpec& spec = query.spec;
  Candidate cut = kBelowAll;
  if (const size_t k = spec.top_k; k > 0) {
    if (const std::span<Candidate> best = row.Best(k + 1, scratch); best.size() > k) cut = best[k];
  }
  Candidate winner = row.DrawAbove(cut, query);
  if (spec.top_p >= 1 || winner.token == row.best.token) return winner;
  const int64_t mass_limit = TopPLimit(spec.top_p, row.MassAbove(cut, spec.temperature));
  while (row.MassAbove(winner, spec.temperature) >= mass_limit)
    winner = row.DrawAbove(winner, query);
  return winner;
}

// The normalizer over every finite logit.
Normalizer NormalizerOfRow(const Kernels& kernels, std::span<const float> logits) {
  Normalizer normalizer = {.maximum = -kInfinity, .total_mass = 0};
  const auto is_finite = [](float logit) { return std::isfinite(logit); };
  for (const float logit : logits) {
    if (is_finite(logit)) normalizer.maximum = std::max(normalizer.maximum, logit);
  }
  for (auto begin = logits.begin(); begin != logits.end();) {
    const auto end = std::find_if_not(begin, logits.end(), is_finite);
    normalizer.total_mass += kernels.mass_above({begin, end}, normalizer.maximum, 1, -kInfinity);
    begin = std::find_if(end, logits.end(), is_finite);
  }
  return normalizer;
}

}  // namespace

Choice SampleRow(const Kernels& kernels, std::span<float> logits, const SamplingQuery& query,
                 SamplerScratch scratch) {
  const std::span<Candidate> candidates = scratch.candidates;
  for (float* raw = scratch.raw_logits; const Adjustment& each : query.adjustments) {
    *raw++ = std::exchange(logits[each.token], each.Of(logits[each.token]));
  }
  const Candidate given = {logits[query.given.value_or(0)], query.given.value_or(0)};
  const std::optional<int> top_count = query.spec.top_logprob_count;
  std::optional<Normalizer> normalizer;
  if (top_count && query.logprob_base == LogprobBase::kWholeRow)
    normalizer = NormalizerOfRow(kernels, logits);

  const float maximum = kernels.mask_logits(logits.data(), *query.mask);
  if (!std::isfinite(maximum)) return {};
  const std::span<const float> masked = logits.first(query.mask->token_count());
  const TokenId best = kernels.count_below(masked, maximum);
  const Row row = {.kernels = kernels, .logits = masked, .best = {masked[best], best}};

  const Candidate chosen = query.given                   ? given
                           : query.spec.temperature == 0 ? row.best
                                                         : Draw(row, query, candidates);
  Choice choice = {.finite = true,
                   .is_close = query.margin > 0 && row.HasRivalWithin(query.margin),
                   .token = chosen.token,
                   .logit = chosen.logit};
  if (top_count) {
    if (!normalizer) normalizer = {row.best.logit, row.MassAbove(kBelowAll, 1)};
    SetLogprobs(row.Best(std::max(*top_count, 1), candidates), *top_count, *normalizer, choice);
  }
  if (const int place = FindAdjustment(choice.token, query.adjustments); place >= 0) {
    choice.logit = scratch.raw_logits[place];
  }
  return choice;
}

}  // namespace lockstep::compute
