// The parts of the GPU check. Each prints what it finds, and returns an error if that is a fault.

#pragma once

#include <string>
#include <vector>

#include "common/base/clock.h"
#include "compute_service/backend/cuda/cuda_device.h"
#include "compute_service/engine/engine.h"

namespace lockstep::compute {

absl::Status CheckKernels(const GpuFacts& gpu, Precision precision);
absl::Status CheckModels(Precision precision);
absl::Status ProfileKernels(Precision precision, double bandwidth);
absl::Status MeasureSpeed(Precision precision, double bandwidth);

struct Reply {
  Summary summary;
  std::vector<GeneratedToken> tokens;
  std::vector<double> seconds;  // Of each token, from the start.
};

// Submits them all at once, and waits.
absl::StatusOr<std::vector<Reply>> RunAll(Engine& engine, std::vector<Request> requests);

std::vector<TokenId> RandomPrompt(int token_count, int vocabulary_count, int seed);

}  // namespace lockstep::compute
