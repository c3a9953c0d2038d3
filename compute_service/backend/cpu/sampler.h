// The CPU's sampler. It gives exactly the result that numerics/sampling.h defines, without sorting
// the vocabulary.
//
// One vectorized scan applies the mask and finds the best logit. A second scan finds the highest
// score after Gumbel noise, and skips the tokens that could not win even with the largest noise.
// Top-k is a partial selection. Top-p is checked afterwards: if the winner lies outside the
// nucleus, the scan is repeated over the tokens ranked above it.

#pragma once

#include <span>

#include "compute_service/backend/cpu/kernels.h"

namespace lockstep::compute {

// Each buffer is as long as the logits.
struct SamplerScratch {
  std::span<Candidate> candidates;
  float* raw_logits;
};

// Overwrites the logits of forbidden and of adjusted tokens.
Choice SampleRow(const Kernels& kernels, std::span<float> logits, const SamplingQuery& query,
                 SamplerScratch scratch);

}  // namespace lockstep::compute
