// Records passes as CUDA graphs, and replays them for later batches of the same shape. Not
// thread-safe.

#pragma once

#include <cstddef>

#include "absl/functional/function_ref.h"
#include "common/base/lru_cache.h"
#include "compute_service/backend/cuda/batch_view.h"
#include "compute_service/backend/cuda/gpu.h"

namespace lockstep::compute::cuda {

class Graphs {
 public:
  // `gpu` must outlive this.
  explicit Graphs(Gpu& gpu) : gpu_(gpu) {}
  Graphs(const Graphs&) = delete;
  Graphs& operator=(const Graphs&) = delete;
  ~Graphs() { Clear(); }

  // Launches what `operations` launches. It is not called if a graph of this shape is kept.
  void Run(const BatchShape& shape, absl::FunctionRef<void()> operations);
  void Clear();

 private:
  struct HashShape {
    size_t operator()(const BatchShape& shape) const { return shape.row_count; }
  };

  bool Capture(const BatchShape& shape, absl::FunctionRef<void()> operations);

  Gpu& gpu_;
  int miss_count_ = 0;  // Cache misses since a graph was last evicted.
  LruCache<BatchShape, cudaGraphExec_t, HashShape> graphs_;
};

// The shortest of a few runs of `operations` as a graph, in which the host's launches do not count.
absl::StatusOr<double> BestSecondsOf(Gpu& gpu, absl::FunctionRef<void()> operations);

}  // namespace lockstep::compute::cuda
