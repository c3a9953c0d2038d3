// The best settings that the tuner in gpu-check found, for each GPU that it has run on. See
// docs/gpu.md.

#pragma once

#include <array>
#include <string_view>

namespace lockstep::compute::cuda {

struct TuningTable {
  std::string_view gpu;  // Its whole name, as gpu-check's first job prints it.
  std::string_view settings;
};

inline constexpr std::array<TuningTable, 0> kTuningTables = {};

}  // namespace lockstep::compute::cuda
