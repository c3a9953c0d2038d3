#include "compute_service/backend/cuda/graphs.h"

#include <algorithm>

#include "common/base/clock.h"

namespace lockstep::compute::cuda {
namespace {

// A graph takes a few megabytes of the GPU's memory.
constexpr size_t kMaxGraphCount = 48;
// A capture costs as much as the launches of several passes. So when more shapes are in use than
// graphs are kept, only one miss in this many replaces a graph.
constexpr int kMissesPerReplacement = 16;

}  // namespace

void Graphs::Run(const BatchShape& shape, absl::FunctionRef<void()> operations) {
  Queue& queue = gpu_.queue();
  if (!queue.ok()) return;
  if (graphs_.Peek(shape) == nullptr && !Capture(shape, operations)) return operations();
  queue.Check("cudaGraphLaunch", cudaGraphLaunch(*graphs_.Find(shape), queue.stream));
}

void Graphs::Clear() {
  gpu_.Synchronize().IgnoreError();  // An error is sticky, and is reported later.
  while (!graphs_.empty()) static_cast<void>(cudaGraphExecDestroy(graphs_.TakeOldest()));
}

// Returns false if there is no room or memory for a new graph. The pass then runs without one.
bool Graphs::Capture(const BatchShape& shape, absl::FunctionRef<void()> operations) {
  Queue& queue = gpu_.queue();
  if (graphs_.size() == kMaxGraphCount) {
    if (++miss_count_ < kMissesPerReplacement) return false;
    miss_count_ = 0;
    queue.Check("cudaGraphExecDestroy", cudaGraphExecDestroy(graphs_.TakeOldest()));
  }
  const cudaError_t began = cudaStreamBeginCapture(queue.stream, cudaStreamCaptureModeThreadLocal);
  if (!queue.Check("cudaStreamBeginCapture", began)) return false;
  operations();
  cudaGraph_t graph = nullptr;
  if (!queue.Check("cudaStreamEndCapture", cudaStreamEndCapture(queue.stream, &graph)))
    return false;
  cudaGraphExec_t runnable = nullptr;
  const cudaError_t made = cudaGraphInstantiate(&runnable, graph, 0);
  if (made != cudaErrorMemoryAllocation) queue.Check("cudaGraphInstantiate", made);
  if (made == cudaSuccess) graphs_.Add(shape, runnable);
  return queue.Check("cudaGraphDestroy", cudaGraphDestroy(graph)) && made == cudaSuccess;
}

absl::StatusOr<double> BestSecondsOf(Gpu& gpu, absl::FunctionRef<void()> operations) {
  Graphs graphs(gpu);
  double best = kInfinity;
  for (int round = 0; round < 3; ++round) {
    const Clock::time_point start = Clock::now();
    graphs.Run({}, operations);
    RETURN_IF_ERROR(gpu.Synchronize());
    best = std::min(best, SecondsSince(start));
  }
  return best;
}

}  // namespace lockstep::compute::cuda
