// The part of the plan that divides a device's memory.

#pragma once

#include "compute_service/engine/plan.h"

namespace lockstep::compute {

// The most tokens or requests that any setting may count.
inline constexpr int kMaxPlannedCount = 1 << 30;

// Sizes the KV cache, the recurrent states and the prefix cache, and shrinks the context to the
// cache. The rest of `plan` must be chosen.
absl::Status FitInMemory(const EngineOptions& options, const ModelNeeds& model,
                         int64_t available_bytes, Plan& plan);

}  // namespace lockstep::compute
