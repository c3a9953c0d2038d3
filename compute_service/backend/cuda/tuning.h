// Settings of the CUDA back end that affect its speed but never a result. They are written as text,
// such as "graphs=0 bf16/mxfp4/experts/8x4096=rows-16", in which later settings override earlier
// settings.

#pragma once

#include <map>
#include <optional>
#include <string>

#include "common/base/status.h"

namespace lockstep::compute::cuda {

struct Tuning {
  // Applies this GPU's entry of tuning_tables.h, if it has an entry, and then `settings`.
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
