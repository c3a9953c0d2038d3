// From the residual to logits. Only what can change a choice is computed in full: an int8 copy of
// the head rules out most tokens, and under a sparse mask only the allowed rows are read. Tokens
// and digests are those of the whole head. It allocates nothing and reads nothing back.

#pragma once

#include <span>

#include "compute_service/model/activations.h"
#include "compute_service/model/weights.h"

namespace lockstep::compute {

// By falling cost.
enum class HeadWay { kWhole, kEstimated, kSparse };

// The cheapest that serves a query. Without error bounds, it is always the whole head.
HeadWay CheapestWay(const Weights& weights, const SamplingQuery& query);

// All logits that follow some rows of the last pass, [rows.size(), vocabulary].
Tensor Head(Ops& ops, const Weights& weights, std::span<const int> rows, const Activations& all);

// Some rows of the last pass, each with its query.
struct HeadRows {
  std::span<const int> rows;
  std::span<const SamplingQuery> queries;
  HeadWay dense_way;  // Of the first `dense_count` rows. The others go the sparse way.
  int dense_count;
};

// Logits from which Sample chooses as it does from Head's.
Tensor ShortHead(Ops& ops, const Weights& weights, const HeadRows& rows, const Activations& all);

// In a 16-bit mode: turns the logits that Head gave for `row`, once sampled, into ones from which
// Sample chooses as from a head in FP32.
void RedoHead(Ops& ops, const Weights& weights, int row, const SamplingQuery& query, Tensor logits,
              const Activations& all);

}  // namespace lockstep::compute
