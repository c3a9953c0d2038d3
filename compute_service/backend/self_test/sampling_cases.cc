// The self-test's cases that end in a choice of tokens.

#include <deque>

#include "compute_service/backend/self_test/cases.h"

namespace lockstep::compute {
namespace {

SamplingQuery RandomQuery(Trial& trial, const TokenMask& mask) {
  SamplingQuery query = {.spec = {.temperature = trial.OneOf({0, 1e-40f, 0.3f, 1, 1, 30}),
                                  .top_k = static_cast<int>(trial.OneOf({0, 0, 1, 7, 200, 1e9f})),
                                  .top_p = trial.OneOf({1, 1, 0, 0.05f, 0.5f, 0.999f}),
                                  .min_p = trial.OneOf({0, 0, 0.1f, 1}),
                                  .seed = static_cast<uint64_t>(trial.Between(0, 999)) << 28},
                         .position = trial.Between(1, 1000),
                         .mask = &mask,
                         .logprob_base = static_cast<LogprobBase>(trial.Between(0, 1))};
  if (trial.Between(0, 1) == 0) {
    query.spec.top_logprob_count = static_cast<int>(trial.OneOf({0, 5, kMaxTopLogprobCount}));
  }
  query.margin = trial.OneOf({0, 0.01f, 1});
  if (trial.Between(0, 5) == 0) query.given = trial.Between(0, kTestedLogitCount - 1);
  return query;
}

std::vector<Adjustment> RandomAdjustments(Trial& trial) {
  std::vector<Adjustment> adjustments;
  for (TokenId token = trial.Between(0, 9); token < kTestedLogitCount;
       token += trial.Between(1, 30)) {
    adjustments.push_back(
        {token, trial.OneOf({0, 9, -3}), trial.OneOf({1, 1.3f}), trial.OneOf({0, 0.7f})});
  }
  return adjustments;
}

absl::Status NoteChoices(Trial& trial, Tensor logits, std::span<const SamplingQuery> queries) {
  std::vector<Choice> choices(queries.size());
  trial.ops().Sample(logits, queries, choices);
  RETURN_IF_ERROR(trial.device().Finish());
  for (const Choice& choice : choices) {
    for (const int number :
         {choice.finite ? 1 : 0, choice.is_close ? 1 : 0, choice.token, choice.top_count}) {
      trial.Note(static_cast<float>(number));
    }
    trial.Note(choice.logit);
    trial.Note(choice.logprob);
    for (const TokenLogprob& top : choice.top) {
      trial.Note(static_cast<float>(top.id));
      trial.Note(top.logprob);
    }
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status TrySampling(Trial& trial) {
  std::vector<float> values = trial.Floats(size_t{kSampledRowCount} * kTestedLogitCount, 6);
  std::deque<TokenMask> masks;
  std::deque<std::vector<Adjustment>> adjustments;
  std::vector<SamplingQuery> queries;
  for (int row = 0; row < kSampledRowCount; ++row) {
    float* logits = &values[static_cast<size_t>(row) * kTestedLogitCount];
    if (row % 8 != 7) {
      TokenMask& mask =
          masks.emplace_back(row % 2 == 0 ? kTestedLogitCount : trial.Between(1, 300));
      const int sparseness = static_cast<int>(trial.OneOf({0, 1, 40}));
      for (TokenId token = 0; token < mask.token_count(); ++token) {
        if (trial.Between(0, sparseness) == 0) mask.Allow(token);
        if (row % 3 == 0) logits[token] = std::round(logits[token]);  // Ties.
      }
      mask.Allow(trial.Between(0, mask.token_count() - 1));
    }
    if (row % 10 == 0)
      logits[trial.Between(0, kTestedLogitCount - 1)] =
          trial.OneOf({kGpuNan, kInfinity, -kInfinity});
    queries.push_back(RandomQuery(trial, masks.back()));
    if (row % 5 == 1)
      queries.back().adjustments = adjustments.emplace_back(RandomAdjustments(trial));
  }
  const Tensor logits = {trial.Private(values.size()), kSampledRowCount, kTestedLogitCount,
                         kTestedLogitCount};
  trial.device().Upload(values, logits.data);
  return NoteChoices(trial, logits, queries);
}

// The estimates are the logits themselves, halved, under radii that leave a few tokens in doubt.
// Without rounding, a linear layer is exact in every precision.
absl::Status TryRefining(Trial& trial, NumberType type) {
  constexpr int kRowCount = 6;
  constexpr int kInputCount = 301;
  ASSIGN_OR_RETURN(const Matrix head,
                   trial.RandomMatrix({nullptr, type, kTestedLogitCount, kInputCount}));
  std::vector<float> values = trial.Floats(size_t{kRowCount} * kInputCount, 1);
  values[kInputCount] = kGpuNan;
  const Tensor input = trial.TensorOf(values, kInputCount);
  for (float& value : values) value /= 2;
  const Tensor halves = trial.TensorOf(values, kInputCount);
  const ErrorBounds bounds = {
      trial.TensorOf(std::vector(kTestedLogitCount, 2.f), kTestedLogitCount).data,
      trial.TensorOf(std::vector(kTestedLogitCount, 0.2f), kTestedLogitCount).data,
      type == NumberType::kFp32 ? 9.f : 0};
  TokenMask mask(kTestedLogitCount - 3);
  for (TokenId token = 0; token < mask.token_count(); token += trial.Between(1, 3))
    mask.Allow(token);
  std::vector<SamplingQuery> queries(kRowCount);
  for (int row = 0; row < kRowCount; ++row) {
    queries[row] = {.spec = {.temperature = row % 2 * 4.f}, .position = row, .mask = &mask};
  }
  queries.back().spec.top_logprob_count = 5;

  const Tensor logits = {trial.Private(size_t{kRowCount} * kTestedLogitCount), kRowCount,
                         kTestedLogitCount, kTestedLogitCount};
  const Rounding rounding = trial.ops().SetRounding(Rounding::kNone);
  trial.ops().Linear(input, {head}, Write::kReplace,
                     trial.RandomTensor(kRowCount, kTestedLogitCount));
  trial.ops().Linear(halves.Rows(0, 4), {head}, Write::kReplace, logits.Rows(0, 4));
  trial.ops().Refine(input, {head, bounds, 4}, queries, logits);
  trial.ops().SetRounding(rounding);
  return NoteChoices(trial, logits, queries);
}

}  // namespace lockstep::compute
