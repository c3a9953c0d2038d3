// Samples as numerics/sampling.h defines it, without sorting the vocabulary.

#pragma once

#include <span>

#include "compute_service/backend/cpu/kernels.h"

namespace lockstep::compute {

// Each is as long as the logits.
struct SamplerScratch {
  std::span<Candidate> candidates;
  float* raw_logits;
};

// Spoils the logits of forbidden and of adjusted tokens.
Choice SampleRow(const Kernels& kernels, std::span<float> logits, const SamplingQuery& query,
                 SamplerScratch scratch);

}  // namespace lockstep::compute
