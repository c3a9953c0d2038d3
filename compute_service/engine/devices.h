// Inspects the machine's hardware, and creates the device that a Plan asks for.

#pragma once

#include <memory>

#include "compute_service/backend/cpu/thread_pool.h"
#include "compute_service/engine/plan.h"
#include "compute_service/model/family.h"

namespace lockstep::compute {

// Probes for a GPU only if the options allow the model to run on a GPU.
// Without a `draft` model, the checkpoint's own prediction head drafts, if there is room for it.
absl::StatusOr<Plan> PlanForThisMachine(const EngineOptions& options, const Checkpoint& checkpoint,
                                        const Checkpoint* draft = nullptr);

// The plan by which a separate draft model runs. The model's plan has set its memory aside.
absl::StatusOr<Plan> PlanForDraftModel(const Plan& model_plan, const Checkpoint& draft);

// The bytes of weights that the pass of a single token reads.
int64_t TokenReadBytes(const Checkpoint& checkpoint);
int64_t TokenReadBytes(const Checkpoint& checkpoint, const StoredPredictionHead& head);

// Whether this machine has a GPU, and `precision` is the tensor-core mode of a different GPU
// family.
bool IsForAnotherGpu(std::string_view precision);

DeviceSpec DeviceSpecFor(const Plan& plan, const ModelSpec& model);

// A GPU must pass the self-test first. A CPU uses `threads`, or threads of its own if that is null.
absl::StatusOr<std::unique_ptr<Device>> CreateDevice(const Plan& plan, const ModelSpec& model,
                                                     std::shared_ptr<ThreadPool> threads = nullptr);

}  // namespace lockstep::compute
