#include "compute_service/model/head.h"

#include "compute_service/numerics/estimates.h"

namespace lockstep::compute {
namespace {

// To compute one token's logit, the CPU reads the whole panel that holds its row. If at most one
// token in this many is allowed, that reads at most an eighth of the head.
constexpr int kSparseDivisor = 256;

Tensor NormedRows(Ops& ops, const Weights& weights, std::span<const int> rows,
                  const Activations& all) {
  const Tensor selected = all.normed.Rows(0, static_cast<int>(rows.size()));
  ops.SelectRows(all.residual, rows, selected);
  ops.RmsNorm(selected, weights.final_norm, selected);
  return selected;
}

void WholeHead(Ops& ops, const Weights& weights, Tensor input, Tensor logits) {
  ops.Linear(input, weights.head, Write::kReplace, logits);
  if (const float cap = weights.head_bounds.logit_cap; cap != 0) {
    ops.Apply({Elementwise::Kind::kCap, cap}, logits, logits, logits);
  }
}

}  // namespace

HeadMode CheapestHeadMode(const Weights& weights, const SamplingQuery& query) {
  if (query.given ||
      (query.spec.top_logprob_count && query.logprob_base == LogprobBase::kWholeRow)) {
    return HeadMode::kWhole;
  }
  if (query.mask->AllowedCount() <= query.mask->token_count() / kSparseDivisor) {
    return HeadMode::kSparse;
  }
  return weights.head_bounds.radii != nullptr && CanRuleOutTokens(query) ? HeadMode::kEstimated
                                                                         : HeadMode::kWhole;
}

Tensor Head(Ops& ops, const Weights& weights, std::span<const int> rows, const Activations& all) {
  return PrunedHead(ops, weights, {rows, {}, HeadMode::kWhole, static_cast<int>(rows.size())}, all);
}

Tensor PrunedHead(Ops& ops, const Weights& weights, const HeadRows& rows, const Activations& all) {
  const Tensor input = NormedRows(ops, weights, rows.rows, all);
  const Tensor logits = all.logits.Rows(0, input.row_count);
  const bool is_whole = rows.dense_mode == HeadMode::kWhole;
  if (rows.dense_count > 0) {
    const Tensor dense_input = input.Rows(0, rows.dense_count);
    const Tensor dense_logits = logits.Rows(0, rows.dense_count);
    is_whole ? WholeHead(ops, weights, dense_input, dense_logits)
             : ops.Linear(dense_input, *weights.int8_head, Write::kReplace, dense_logits);
  }
  const int first = is_whole ? rows.dense_count : 0;
  if (const int count = input.row_count - first; count > 0) {
    ops.Refine(input.Rows(first, count),
               {weights.head.matrix, weights.head_bounds, rows.dense_count - first},
               rows.queries.subspan(first), logits.Rows(first, count));
  }
  return logits;
}

void RedoHead(Ops& ops, const Weights& weights, int row, const SamplingQuery& query, Tensor logits,
              const Activations& all) {
  const Rounding rounding = ops.SetRounding(Rounding::kNone);
  const Tensor input = NormedRows(ops, weights, {&row, 1}, all);
  const HeadMode way = CheapestHeadMode(weights, query);
  // Logits that have been capped cannot serve as estimates.
  if (way == HeadMode::kWhole ||
      (way == HeadMode::kEstimated && weights.head_bounds.logit_cap != 0)) {
    WholeHead(ops, weights, input, logits);
  } else {
    ops.Refine(input,
               {weights.head.matrix, weights.head_bounds, way == HeadMode::kEstimated ? 1 : 0},
               {&query, 1}, logits);
  }
  ops.SetRounding(rounding);
}

}  // namespace lockstep::compute
