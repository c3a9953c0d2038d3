// Inspects the machine's hardware, and creates the device that a Plan asks for.

#pragma once

#include <memory>

#include "compute_service/engine/plan.h"
#include "compute_service/model/family.h"

namespace lockstep::compute {

// Probes for a GPU only if the options allow the model to run on a GPU.
absl::StatusOr<Plan> PlanForThisMachine(const EngineOptions& options, const Checkpoint& checkpoint);

// Whether this machine has a GPU, and `precision` is the tensor-core mode of a different GPU
// family.
bool IsForAnotherGpu(std::string_view precision);

DeviceSpec DeviceSpecFor(const Plan& plan, const ModelSpec& model);

// A GPU must pass the self-test first.
absl::StatusOr<std::unique_ptr<Device>> CreateDevice(const Plan& plan, const ModelSpec& model);

}  // namespace lockstep::compute
