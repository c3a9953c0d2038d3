#include "compute_service/model/head.h"

#include "compute_service/numerics/estimates.h"

namespace lockstep::compute {
namespace {

// A row costs the CPU its whole panel. With one token in this many allowed, that is at most an
// eighth of the head.
constexpr int kSparseDivisor = 256;

Tensor NormedRows(Ops& ops, const Weights& weights, std::span<const int> rows,
                  const Activations& all) {
  const Tensor selected = all.normed.Rows(0, static_cast<int>(rows.size()));
  ops.SelectRows(all.residual, rows, selected);
  ops.RmsNorm(selected, weights.final_norm, selected);
  return selected;
}

}  // namespace

HeadWay CheapestWay(const Weights& weights, const SamplingQuery& query) {
  if (weights.head_bounds.radii == nullptr || query.given ||
      (query.spec.top_logprob_count && query.logprob_base == LogprobBase::kWholeRow)) {
    return HeadWay::kWhole;
  }
  if (query.mask->AllowedCount() <= query.mask->token_count() / kSparseDivisor) {
    return HeadWay::kSparse;
  }
  return CanRuleOutTokens(query) ? HeadWay::kEstimated : HeadWay::kWhole;
}

Tensor Head(Ops& ops, const Weights& weights, std::span<const int> rows, const Activations& all) {
  return ShortHead(ops, weights, {rows, {}, HeadWay::kWhole, static_cast<int>(rows.size())}, all);
}

Tensor ShortHead(Ops& ops, const Weights& weights, const HeadRows& rows, const Activations& all) {
  const Tensor input = NormedRows(ops, weights, rows.rows, all);
  const Tensor logits = all.logits.Rows(0, input.row_count);
  const bool is_whole = rows.dense_way == HeadWay::kWhole;
  if (rows.dense_count > 0) {
    ops.Linear(input.Rows(0, rows.dense_count), is_whole ? weights.head : *weights.int8_head,
               Write::kReplace, logits.Rows(0, rows.dense_count));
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
  if (const HeadWay way = CheapestWay(weights, query); way == HeadWay::kWhole) {
    ops.Linear(input, weights.head, Write::kReplace, logits);
  } else {
    ops.Refine(input,
               {weights.head.matrix, weights.head_bounds, way == HeadWay::kEstimated ? 1 : 0},
               {&query, 1}, logits);
  }
  ops.SetRounding(rounding);
}

}  // namespace lockstep::compute
