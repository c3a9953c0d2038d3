// The list of the GPU check's jobs. A job's name is its part, its model and its precision, as in
// "speed/gpt-oss/fp32". The precision "tensor-cores" is whichever of the two modes the GPU has.

#pragma once

#include <set>

#include "benchmarks/gpu_check/parts.h"
#include "benchmarks/gpu_check/queue.h"

namespace lockstep::compute {

struct CheckOptions {
  // Parts, models and precisions. Of a kind that is not named, all are taken.
  std::set<std::string> words;
  std::filesystem::path folder = "gpu-check-results";
  Scale scale = Scale::kReal;
  std::string tuning;
  // Runs only the jobs that have an expected digest, for both families of tensor cores.
  bool is_on_cpu = false;
  ServicePrograms programs;
};

// The tuner adds its winners to tuning.txt in the folder, and the jobs after it use them.
absl::StatusOr<std::vector<CheckJob>> ListJobs(const CheckOptions& options);

}  // namespace lockstep::compute
