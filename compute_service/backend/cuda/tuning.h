// The choices of the CUDA back end that change its speed and no bit. They are written as settings,
// such as "graphs=0 bf16/mxfp4/experts/8x4096=rows-16", of which later ones win.

#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/base/status.h"

namespace lockstep::compute::cuda {

struct Tuning {
  // The committed winners for this GPU, if it has any, and then `settings`.
  static absl::StatusOr<Tuning> For(std::string_view gpu_name, std::string_view settings);

  int overlap = 1;                   // Whether a kernel may start before the last one has ended.
  int graphs = 1;                    // Whether passes of equal shapes are replayed as CUDA graphs.
  int prefetch_percent = 30;         // The share of the GPU's cache that weights are fetched into.
  int split_row_count = 32;          // The longest run whose attention is split.
  int fused_router_row_count = 256;  // The most tokens that are normed and routed in one launch.
  // By the class of the product (products.h). The key "kernel" stands for every class.
  std::map<std::string, std::string, std::less<>> kernels;
};

}  // namespace lockstep::compute::cuda
