#include "compute_service/numerics/sampling.h"

#include <algorithm>
#include <vector>

#include "compute_service/numerics/noise.h"

namespace lockstep::compute {
namespace {

int64_t TotalMass(std::span<const Candidate> ranked, float temperature) {
  int64_t total = 0;
  for (const Candidate& each : ranked) {
    total += Mass(Exp((each.logit - ranked[0].logit) / temperature));
  }
  return total;
}

std::vector<Candidate> RankFinite(std::span<const float> logits) {
  std::vector<Candidate> ranked;
  for (TokenId token = 0; token < std::ssize(logits); ++token) {
    if (std::isfinite(logits[token])) ranked.push_back({logits[token], token});
  }
  std::ranges::sort(ranked, RanksAbove);
  return ranked;
}

Candidate Draw(std::span<const Candidate> ranked, const SamplingQuery& query) {
  const SamplingSpec& spec = query.spec;
  if (spec.top_k > 0) ranked = ranked.first(std::min<size_t>(spec.top_k, ranked.size()));
  const int64_t mass_limit = TopPLimit(spec.top_p, TotalMass(ranked, spec.temperature));
  int64_t mass_above = 0;
  Candidate winner = ranked[0];
  float winning_score = -kInfinity;
  for (const Candidate& each : ranked) {
    if (spec.top_p < 1 && mass_above >= mass_limit) break;
    const float scaled = (each.logit - ranked[0].logit) / spec.temperature;
    mass_above += Mass(Exp(scaled));
    if (Exp(scaled) < spec.min_p) continue;
    const float score = scaled + Gumbel(NoiseBits(query, each.token));
    if (RanksAbove({score, each.token}, {winning_score, winner.token})) {
      winner = each;
      winning_score = score;
    }
  }
  return winner;
}

}  // namespace

Choice Sample(std::span<const float> raw_logits, const SamplingQuery& query) {
  std::vector<float> logits(raw_logits.begin(), raw_logits.end());
  for (const Adjustment& each : query.adjustments) logits[each.token] = each.Of(logits[each.token]);
  std::vector<Candidate> ranked;
  query.mask->ForEachAllowed([&](TokenId token) { ranked.push_back({logits[token], token}); });
  if (!std::ranges::all_of(ranked, [](Candidate each) { return std::isfinite(each.logit); })) {
    return {};
  }
  std::ranges::sort(ranked, RanksAbove);
  const TokenId token = query.given                   ? *query.given
                        : query.spec.temperature == 0 ? ranked[0].token
                                                      : Draw(ranked, query).token;
  Choice choice = {
      .finite = true,
      .is_close = ranked.size() > 1 && ranked[0].logit - ranked[1].logit < query.margin,
      .token = token,
      .logit = logits[token]};
  if (query.spec.top_logprob_count) {
    const std::vector<Candidate> base =
        query.logprob_base == LogprobBase::kWholeRow ? RankFinite(logits) : ranked;
    SetLogprobs(ranked, *query.spec.top_logprob_count, {base[0].logit, TotalMass(base, 1)}, choice);
  }
  choice.logit = raw_logits[token];
  return choice;
}

}  // namespace lockstep::compute
