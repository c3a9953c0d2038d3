// The parts of the GPU check. Each returns what it has found, or an error if that is a fault.

#pragma once

#include <filesystem>
#include <string>
#include <vector>

#include "benchmarks/gpu_check/synthetic_model.h"
#include "common/base/clock.h"
#include "common/base/json.h"
#include "compute_service/backend/cuda/cuda_device.h"
#include "compute_service/engine/engine.h"

namespace lockstep::compute {

struct ServicePrograms {
  std::filesystem::path grammar;
  std::filesystem::path compute;
};

// What one job works on.
struct Subject {
  EngineOptions Options() const {
    return {.device = device, .precision = std::string(NameOf(precision)), .gpu_tuning = tuning};
  }

  std::string device = "cuda";
  Family family = Family::kGptOss;
  std::string model_type;  // For CheckFamily.
  Precision precision = Precision::kFp32;
  Scale scale = Scale::kReal;
  std::string tuning;
  // For CheckServices.
  std::filesystem::path folder;
  ServicePrograms programs;
};

using Findings = absl::StatusOr<json::object>;

inline absl::Status CompareDigests(std::string_view digest, std::string_view of_cpu) {
  if (digest == of_cpu) return absl::OkStatus();
  return Error(absl::StatusCode::kInternal, "the digest is {}, but the CPU's is {}", digest,
               of_cpu);
}

// checks.cc
Findings DescribeGpu(const Subject& subject);
Findings CheckKernels(const Subject& subject);
Findings CheckTensorCores(const Subject& subject);
Findings CheckFamily(const Subject& subject);
// In the exact modes, these find a "digest", which is the same on every device.
Findings CheckModel(const Subject& subject);
Findings CheckModelWithDraftModel(const Subject& subject);
Findings CheckLongAttention(const Subject& subject);

// services.cc
Findings CheckServices(const Subject& subject);

// profile.cc
Findings ProfileOperations(const Subject& subject);
// Finds the times of all kernels, and the winners as "settings".
Findings TuneProducts(const Subject& subject);
// The same for the settings that are numbers, with the times of whole passes.
Findings TuneSettings(const Subject& subject);
Findings TimeCublas(const Subject& subject);

// speed.cc
Findings MeasureSpeed(const Subject& subject);
Findings MeasureDrafts(const Subject& subject);

// requests.cc
struct TimedReply {
  Summary summary;
  std::vector<GeneratedToken> tokens;
  std::vector<double> seconds;  // Of each token, from the start.
};

// Submits them all at once, and waits.
absl::StatusOr<std::vector<TimedReply>> RunAll(Engine& engine, std::vector<Request> requests);

std::vector<TokenId> RandomPrompt(int token_count, int vocabulary_count, int seed);

}  // namespace lockstep::compute
