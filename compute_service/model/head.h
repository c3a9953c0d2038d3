// The LM head, which turns the residual stream into logits. It allocates nothing, and reads nothing
// back from the device.
//
// Only the logits that can affect the sampled token are computed exactly. In the certified head
// (kEstimated), an int8 copy of the head estimates every logit within a proven error bound
// (numerics/estimates.h), and only the tokens that could still win are recomputed. If the mask
// allows few tokens (kSparse), only their rows of the head are read. Either way, the tokens and
// digests equal those of the full head (kWhole).

#pragma once

#include <span>

#include "compute_service/model/activations.h"
#include "compute_service/model/weights.h"

namespace lockstep::compute {

// Ordered from the most expensive to the cheapest.
enum class HeadMode { kWhole, kEstimated, kSparse };

// The cheapest mode that can answer `query`. Without error bounds, that is never kEstimated.
// The head must not be quantized.
HeadMode CheapestHeadMode(const Weights& weights, const SamplingQuery& query);

// All logits that follow some rows of the last pass, [rows.size(), vocabulary].
Tensor Head(Ops& ops, const Weights& weights, std::span<const int> rows, const Activations& all);

// Some rows of the last pass, each with its query.
struct HeadRows {
  std::span<const int> rows;
  std::span<const SamplingQuery> queries;
  HeadMode dense_mode;  // The mode of the first `dense_count` rows. The other rows use kSparse.
  int dense_count;
};

// Like Head, but skips the logits that cannot matter. Sample chooses the same tokens from the
// result as from Head's.
Tensor PrunedHead(Ops& ops, const Weights& weights, const HeadRows& rows, const Activations& all);

// The margin gate's fallback in a 16-bit mode. `logits` came from Head for `row`, and have been
// sampled already. They are recomputed so that Sample chooses as it would from an FP32 head.
void RedoHead(Ops& ops, const Weights& weights, int row, const SamplingQuery& query, Tensor logits,
              const Activations& all);

}  // namespace lockstep::compute
