// Runs every CUDA kernel and the CPU's on the same random inputs of awkward shapes, and compares
// them. It serves a GPU's start-up, scripts/gpu-check and the emulator's tests alike.

#pragma once

#include <string>
#include <vector>

#include "compute_service/backend/device.h"

namespace lockstep::compute {

struct SelfTestSpec {
  Precision precision = Precision::kFp32;
  AttentionKernel attention = AttentionKernel::kFused;
  std::string tuning;  // As in DeviceSpec.
  uint64_t seed = 0;
  std::string only_case;                  // If not empty, the others are skipped.
  std::vector<NumberType> grouped_types;  // No other group-quantized format is tested.
};

std::vector<std::string> SelfTestCaseNames(const SelfTestSpec& spec);

// Returns how many values it compared. They must agree bit for bit, except that values from
// cuBLASLt need to agree only to their last place in 16 bits. An error names each case that fails,
// and its first wrong value.
absl::StatusOr<int64_t> RunSelfTest(const SelfTestSpec& spec);

}  // namespace lockstep::compute
