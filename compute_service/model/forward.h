// The forward pass, written once for every architecture and back end. It allocates nothing and
// reads nothing back.

#pragma once

#include "compute_service/kv/kv_cache.h"
#include "compute_service/model/activations.h"
#include "compute_service/model/head.h"

namespace lockstep::compute {

// Runs the layers and stores the batch's keys and values. The result stays in `all.residual`.
void Forward(Ops& ops, const Weights& weights, const Batch& batch, const KvCache& cache,
             const Activations& all);

// The layers after these read an earlier layer's keys and values, and store nothing. So they need
// to run only for the tokens whose logits are wanted.
int CachingLayerCount(const Weights& weights);

// Forward in two parts, with the same bits. The second has a batch of its own, whose row i was row
// earlier_rows[i] of the first.
void ForwardCachingLayers(Ops& ops, const Weights& weights, const Batch& batch,
                          const KvCache& cache, const Activations& all);
void ForwardSharingLayers(Ops& ops, const Weights& weights, const Batch& batch,
                          std::span<const int> earlier_rows, const KvCache& cache,
                          const Activations& all);

// These two run a prediction head. `joined` is [token, 2 * hidden], and has each row's hidden
// state, after the final norm, in its second half. The batch has the tokens that follow those
// states. The first only stores the keys and values.
void StorePredictionKv(Ops& ops, const Weights& weights, const Batch& batch, const KvCache& cache,
                       const Activations& all, Tensor joined);
void ForwardPrediction(Ops& ops, const Weights& weights, const Batch& batch, const KvCache& cache,
                       const Activations& all, Tensor joined);

}  // namespace lockstep::compute
