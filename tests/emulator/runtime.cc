// CUDA's memory, streams, events and graphs. One lock guards it all, the kernels too.

#include <cuda_runtime.h>

#include <cstdlib>
#include <cstring>
#include <deque>
#include <filesystem>
#include <map>
#include <mutex>
#include <new>
#include <optional>
#include <utility>
#include <vector>

#include "tests/emulator/emulator.h"

struct EmulatedGraph {
  std::vector<std::function<void()>> steps;
};

struct EmulatedStream {
  void RunUpTo(size_t count) {
    while (done_count < count) {
      const std::function<void()> step = std::move(waiting.front());
      waiting.pop_front();
      ++done_count;
      step();
    }
  }
  size_t total_count() const { return done_count + waiting.size(); }

  std::deque<std::function<void()>> waiting;
  size_t done_count = 0;
  std::optional<EmulatedGraph> captured;
};

struct EmulatedEvent {
  void Await() const {
    if (stream != nullptr) stream->RunUpTo(count);
  }

  EmulatedStream* stream = nullptr;
  size_t count = 0;
};

namespace lockstep::emulator {
namespace {

constexpr size_t kMemoryBytes = size_t{2} << 30;
constexpr int kMultiprocessorCount = 2;
constexpr std::align_val_t kAlignment{256};

std::recursive_mutex mutex;
bool is_gpu_lost = false;
Counts counts;
Hardware hardware;
std::map<const void*, int> allowed_shared_bytes;
std::map<const char*, size_t> allocations;  // On the device, or pinned.

cudaError_t Health() {
  const char* file = std::getenv(kLossFileVariable);
  return is_gpu_lost || (file != nullptr && std::filesystem::exists(file)) ? cudaErrorUnknown
                                                                           : cudaSuccess;
}

// All others have at least what sm_86 and sm_89 have.
int MaxSharedBytes() { return (hardware.architecture == 90 ? 227 : 99) << 10; }

bool IsKnownToGpu(const void* data, size_t size) {
  const auto* first = static_cast<const char*>(data);
  auto found = allocations.upper_bound(first);
  if (found == allocations.begin()) return false;
  --found;
  return first + size <= found->first + found->second;
}

template <typename T>
cudaError_t Delete(T* object) {
  delete object;
  return cudaSuccess;
}

}  // namespace

void SetGpuLost(bool is_lost) {
  const std::scoped_lock lock(mutex);
  is_gpu_lost = is_lost;
}

Counts TakeCounts() {
  const std::scoped_lock lock(mutex);
  return std::exchange(counts, {});
}

void SetHardware(Hardware changed) {
  const std::scoped_lock lock(mutex);
  hardware = changed;
}

Counts& CurrentCounts() { return counts; }

const Hardware& CurrentHardware() { return hardware; }

int KernelArchitecture() { return hardware.kernel_architecture; }

cudaError_t Enqueue(cudaStream_t stream, std::function<void()> work) {
  const std::scoped_lock lock(mutex);
  if (stream->captured) {
    stream->captured->steps.push_back(std::move(work));
  } else {
    stream->waiting.push_back(std::move(work));
  }
  return cudaSuccess;
}

cudaError_t AllowSharedBytes(const void* kernel, int size_bytes) {
  const std::scoped_lock lock(mutex);
  if (size_bytes > MaxSharedBytes()) return cudaErrorInvalidValue;
  allowed_shared_bytes[kernel] = size_bytes;
  return cudaSuccess;
}

cudaError_t Launch(const cudaLaunchConfig_t& config, const void* kernel,
                   std::function<void()> run) {
  const std::scoped_lock lock(mutex);
  const size_t allowed = allowed_shared_bytes.try_emplace(kernel, 48 << 10).first->second;
  const unsigned thread_count = config.blockDim.x;
  if (config.dynamicSmemBytes > allowed) return cudaErrorInvalidValue;
  if (config.gridDim.x == 0 || thread_count == 0 || thread_count > 1024 || thread_count % 32 != 0) {
    return cudaErrorInvalidConfiguration;
  }
  return Enqueue(config.stream, [config, run = std::move(run)] {
    ++counts.kernel_count;
    counts.overlapped_kernel_count += config.numAttrs;
    counts.block_count += config.gridDim.x;
    RunGrid(config.gridDim.x, config.blockDim.x, config.dynamicSmemBytes, run);
  });
}

}  // namespace lockstep::emulator

namespace emulator = lockstep::emulator;

const char* cudaGetErrorString(cudaError_t error) {
  return error == cudaErrorUnknown ? "the emulated GPU is lost" : "the emulator refuses this call";
}

cudaError_t cudaDriverGetVersion(int* version) {
  *version = CUDART_VERSION;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceCount(int* count) {
  const std::scoped_lock lock(emulator::mutex);
  *count = 1;
  return emulator::Health();
}

cudaError_t cudaGetDeviceProperties(cudaDeviceProp* properties, int /*device*/) {
  *properties = {.name = "emulator",
                 .major = emulator::hardware.architecture / 10,
                 .minor = emulator::hardware.architecture % 10,
                 .multiProcessorCount = emulator::kMultiprocessorCount,
                 .l2CacheSize = 64 << 10,
                 .sharedMemPerBlockOptin = static_cast<size_t>(emulator::MaxSharedBytes())};
  return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t* free_bytes, size_t* total_bytes) {
  const std::scoped_lock lock(emulator::mutex);
  *free_bytes = *total_bytes = emulator::kMemoryBytes;
  for (const auto& [data, size] : emulator::allocations) *free_bytes -= std::min(*free_bytes, size);
  return cudaSuccess;
}

cudaError_t cudaMalloc(void** data, size_t size) {
  const std::scoped_lock lock(emulator::mutex);
  if (size > emulator::kMemoryBytes) return cudaErrorMemoryAllocation;
  *data = std::memset(operator new(size, emulator::kAlignment), 0xFF, size);
  emulator::allocations[static_cast<char*>(*data)] = size;
  return cudaSuccess;
}

cudaError_t cudaMallocHost(void** data, size_t size) { return cudaMalloc(data, size); }

cudaError_t cudaFree(void* data) {
  const std::scoped_lock lock(emulator::mutex);
  emulator::allocations.erase(static_cast<char*>(data));
  operator delete(data, emulator::kAlignment);
  return cudaSuccess;
}

cudaError_t cudaFreeHost(void* data) { return cudaFree(data); }

cudaError_t cudaMemsetAsync(void* data, int value, size_t size, cudaStream_t stream) {
  return emulator::Enqueue(stream, [=] { std::memset(data, value, size); });
}

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, cudaMemcpyKind /*kind*/,
                            cudaStream_t stream) {
  const std::scoped_lock lock(emulator::mutex);
  if (stream->captured) return cudaErrorStreamCaptureUnsupported;  // A pass must hold no copy.
  if (!emulator::IsKnownToGpu(from, size) && !emulator::IsKnownToGpu(to, size)) {
    return cudaErrorInvalidValue;
  }
  return emulator::Enqueue(stream, [=] { std::memcpy(to, from, size); });
}

cudaError_t cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned /*flags*/) {
  *stream = new EmulatedStream();
  return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream) { return emulator::Delete(stream); }

cudaError_t cudaStreamSynchronize(cudaStream_t stream) {
  const std::scoped_lock lock(emulator::mutex);
  if (stream->captured) return cudaErrorStreamCaptureUnsupported;
  const cudaError_t health = emulator::Health();
  if (health == cudaSuccess) stream->RunUpTo(stream->total_count());
  return health;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned /*flags*/) {
  return emulator::Enqueue(stream, [recorded = *event] { recorded.Await(); });
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, cudaStreamCaptureMode /*mode*/) {
  stream->captured.emplace();
  return cudaSuccess;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t* graph) {
  *graph = new EmulatedGraph(*std::exchange(stream->captured, std::nullopt));
  return cudaSuccess;
}

cudaError_t cudaEventCreateWithFlags(cudaEvent_t* event, unsigned /*flags*/) {
  *event = new EmulatedEvent();
  return cudaSuccess;
}

cudaError_t cudaEventDestroy(cudaEvent_t event) { return emulator::Delete(event); }

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) {
  *event = {stream, stream->total_count()};
  return cudaSuccess;
}

cudaError_t cudaEventSynchronize(cudaEvent_t event) {
  const std::scoped_lock lock(emulator::mutex);
  event->Await();
  return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t* runnable, cudaGraph_t graph, unsigned /*flags*/) {
  *runnable = new EmulatedGraph(*graph);
  return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t runnable, cudaStream_t stream) {
  const std::scoped_lock lock(emulator::mutex);
  ++emulator::counts.graph_count;
  for (const std::function<void()>& step : runnable->steps) emulator::Enqueue(stream, step);
  return cudaSuccess;
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph) { return emulator::Delete(graph); }

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t runnable) { return emulator::Delete(runnable); }
