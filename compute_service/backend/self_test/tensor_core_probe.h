// Compares a GPU's `mma` instruction with the step that numerics/tensor_cores.h defines.

#pragma once

#include "compute_service/backend/cuda/cuda_device.h"

namespace lockstep::compute {

// The tiles' operands span the whole allowed range, with zeros beside large values, terms that
// cancel, and terms at the edge of being cut off. Returns how many sums agreed. An error has the
// operands of the first that did not.
absl::StatusOr<int64_t> ProbeTensorCores(GpuDevice& gpu, Precision mode, int tile_count,
                                         uint64_t seed);

}  // namespace lockstep::compute
