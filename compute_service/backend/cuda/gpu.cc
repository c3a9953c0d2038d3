#include "compute_service/backend/cuda/gpu.h"

#include <algorithm>

#include "compute_service/backend/cuda/kernels.h"

namespace lockstep::compute::cuda {

std::string Describe(std::string_view call, cudaError_t error) {
  return fmt::format("{}: {}", call, cudaGetErrorString(error));
}

absl::StatusOr<std::unique_ptr<Gpu>> Gpu::Open() {
  std::unique_ptr<Gpu> gpu(new Gpu());
  Queue& queue = gpu->queue_;
  cudaDeviceProp properties = {};
  queue.Check("cudaGetDeviceProperties", cudaGetDeviceProperties(&properties, 0));
  gpu->name_ = properties.name;
  gpu->cache_size_bytes_ = properties.l2CacheSize;
  queue.multiprocessor_count = properties.multiProcessorCount;
  queue.max_shared_bytes = static_cast<int>(properties.sharedMemPerBlockOptin);
  const int compiled_for = CompiledArchitecture(queue);
  gpu->can_overlap_kernels_ = compiled_for >= 90;
  queue.has_wgmma = compiled_for == 90 && properties.major == 9;
  for (cudaStream_t* stream : {&queue.stream, &gpu->side_stream_}) {
    queue.Check("cudaStreamCreate", cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
  }
  RETURN_IF_ERROR(gpu->status());
  return gpu;
}

// Errors are ignored here, since there is nobody left to report them to.
Gpu::~Gpu() {
  for (cudaStream_t stream : {queue_.stream, side_stream_}) {
    if (stream == nullptr) continue;
    static_cast<void>(cudaStreamSynchronize(stream));
    static_cast<void>(cudaStreamDestroy(stream));
  }
  for (cudaEvent_t event : events_) static_cast<void>(cudaEventDestroy(event));
  for (void* data : memory_) static_cast<void>(cudaFree(data));
  for (void* data : pinned_memory_) static_cast<void>(cudaFreeHost(data));
}

absl::StatusOr<void*> Gpu::Allocate(size_t size_bytes) {
  RETURN_IF_ERROR(status());
  size_bytes = std::max<size_t>(size_bytes, 1);
  void* data = nullptr;
  const cudaError_t result = cudaMalloc(&data, size_bytes);
  if (result == cudaErrorMemoryAllocation) {
    return ResourceExhausted(
        "the GPU has no room for {} more bytes; lower --gpu-memory-fraction or --kv-tokens",
        size_bytes);
  }
  if (!queue_.Check("cudaMalloc", result)) return status();
  memory_.push_back(data);
  queue_.Check("cudaMemsetAsync", cudaMemsetAsync(data, 0, size_bytes, queue_.stream));
  return data;
}

void Gpu::Free(void* data) {
  if (Synchronize().ok() && std::erase(memory_, data) > 0) queue_.Check("cudaFree", cudaFree(data));
}

absl::StatusOr<void*> Gpu::AllocatePinned(size_t size_bytes) {
  void* data = nullptr;
  if (!queue_.ok() ||
      !queue_.Check("cudaMallocHost", cudaMallocHost(&data, std::max<size_t>(size_bytes, 1)))) {
    return status();
  }
  return pinned_memory_.emplace_back(data);
}

absl::StatusOr<cudaEvent_t> Gpu::CreateEvent() {
  cudaEvent_t event = nullptr;
  if (!queue_.ok() ||
      !queue_.Check("cudaEventCreate", cudaEventCreateWithFlags(&event, cudaEventDisableTiming))) {
    return status();
  }
  return events_.emplace_back(event);
}

void Gpu::Copy(void* destination, const void* source, size_t size_bytes) {
  if (!queue_.ok() || size_bytes == 0) return;
  queue_.Check("cudaMemcpyAsync",
               cudaMemcpyAsync(destination, source, size_bytes, cudaMemcpyDefault, queue_.stream));
}

void Gpu::Fail(const absl::Status& error) {
  if (error.ok() || !queue_.ok()) return;
  failure_ = error;
  queue_.Check("", cudaErrorUnknown);
}

absl::Status Gpu::status() const {
  if (queue_.ok()) return absl::OkStatus();
  return Unavailable("the GPU has failed: {}", failure_.ok()
                                                   ? Describe(queue_.failed_call, queue_.error)
                                                   : std::string(Message(failure_)));
}

absl::Status Gpu::Synchronize() {
  if (queue_.ok()) queue_.Check("cudaStreamSynchronize", cudaStreamSynchronize(queue_.stream));
  return status();
}

}  // namespace lockstep::compute::cuda
