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

}  // namespace lockstep::compute
