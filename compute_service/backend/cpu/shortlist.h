// Finds the panels of the head that a row of logits needs in full.

#pragma once

#include <span>

#include "compute_service/backend/cpu/kernels.h"

namespace lockstep::compute {

// Each writes panels by rising number to `panels`, and returns how many they are.

// Those that hold an allowed token.
int ListAllowedPanels(const TokenMask& mask, int panel_width, std::span<int> panels);

// Those that hold a token which is not ruled out. Each estimate becomes its interval's upper end.
int ListLivePanels(const Kernels& kernels, std::span<const float> input, const ErrorBounds& bounds,
                   const SamplingQuery& query, float* estimates, std::span<int> panels);

}  // namespace lockstep::compute
