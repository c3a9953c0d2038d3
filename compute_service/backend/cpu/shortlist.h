// For the certified and the sparse LM head (model/head.h): lists the panels whose logits must be
// computed exactly for one row.

#pragma once

#include <span>

#include "compute_service/backend/cpu/kernels.h"

namespace lockstep::compute {

// Both functions write panel numbers to `panels` in ascending order, and return how many they
// wrote.

// Lists the panels that hold an allowed token.
int ListAllowedPanels(const TokenMask& mask, int panel_width, std::span<int> panels);

// Lists the panels that hold a token which the error bounds do not rule out. Each estimate is
// replaced by the upper end of its interval.
int ListLivePanels(const Kernels& kernels, std::span<const float> input, const ErrorBounds& bounds,
                   const SamplingQuery& query, float* estimates, std::span<int> panels);

}  // namespace lockstep::compute
