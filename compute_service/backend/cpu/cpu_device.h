// The CPU back end. Its memory is the host's, and an operation has ended when it returns.

#pragma once

#include <memory>
#include <string>
#include <vector>

#include "compute_service/backend/cpu/thread_pool.h"
#include "compute_service/backend/device.h"

namespace lockstep::compute {

// The instruction sets that this processor can run, the fastest first. The last is "scalar".
std::vector<std::string> SupportedIsas();

struct CpuSpec {
  std::string isa;
  int thread_count = 1;
  // Without VNNI or ARM's dot products the results are the same. It lets tests run both kernels.
  bool allows_dot_products = true;
  bool packs_weights = true;  // See packed_panels.h.
  // If set, these threads are used and `thread_count` is not. Devices that take turns must share
  // them, since idle threads spin.
  std::shared_ptr<ThreadPool> threads;
};

absl::StatusOr<std::unique_ptr<Device>> CreateCpuDevice(const CpuSpec& cpu, const DeviceSpec& spec);

}  // namespace lockstep::compute
