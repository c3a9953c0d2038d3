// Looks at the machine, and makes the device that a plan calls for.

#pragma once

#include <memory>

#include "compute_service/checkpoint/checkpoint.h"
#include "compute_service/engine/plan.h"

namespace lockstep::compute {

// A GPU is looked for only if the options could lead to one.
absl::StatusOr<Plan> PlanForThisMachine(const EngineOptions& options, const Checkpoint& checkpoint);

// Whether this machine has a GPU, and the precision is the tensor-core mode of another family.
bool IsForAnotherGpu(std::string_view precision);

DeviceSpec DeviceSpecFor(const Plan& plan, const ModelSpec& model);

// A GPU must pass the self-test first.
absl::StatusOr<std::unique_ptr<Device>> CreateDevice(const Plan& plan, const ModelSpec& model);

}  // namespace lockstep::compute
