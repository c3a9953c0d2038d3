// The first GPU: a stream on it, and all memory allocated from it. Errors are sticky: after an
// error nothing more runs, and status() keeps reporting it. Not thread-safe.

#pragma once

#include <memory>
#include <vector>

#include "common/base/status.h"
#include "compute_service/backend/cuda/queue.h"

namespace lockstep::compute::cuda {

class Gpu {
 public:
  static absl::StatusOr<std::unique_ptr<Gpu>> Open();

  Gpu(const Gpu&) = delete;
  Gpu& operator=(const Gpu&) = delete;
  ~Gpu();

  Queue& queue() { return queue_; }
  const std::string& name() const { return name_; }
  // Whether the kernels that the driver has loaded wait for earlier ones by themselves. Those
  // compiled for an older GPU do not, whichever GPU runs them.
  bool can_overlap_kernels() const { return can_overlap_kernels_; }
  size_t cache_size_bytes() const { return cache_size_bytes_; }
  // For copies that overlap the kernels.
  cudaStream_t side_stream() const { return side_stream_; }

  // The memory is zeroed in stream order, and aligned to 256 bytes. Running out of memory is not a
  // sticky error.
  absl::StatusOr<void*> Allocate(size_t size_bytes);
  // On the host, where the GPU can reach it without waiting.
  absl::StatusOr<void*> AllocatePinned(size_t size_bytes);
  absl::StatusOr<cudaEvent_t> CreateEvent();

  template <typename T>
  absl::StatusOr<T*> AllocateArray(size_t count) {
    ASSIGN_OR_RETURN(void* data, Allocate(sizeof(T) * count));
    return static_cast<T*>(data);
  }

  // Waits for the stream, and gives back what Allocate returned. Null is ignored.
  void Free(void* data);

  // In the stream's order. The host's memory, pinned or not, must stay as it is until Synchronize.
  void Copy(void* destination, const void* source, size_t size_bytes);

  // For an error that is not the CUDA runtime's.
  void Fail(const absl::Status& error);
  absl::Status status() const;
  absl::Status Synchronize();

 private:
  Gpu() = default;

  std::string name_;
  Queue queue_;
  cudaStream_t side_stream_ = nullptr;
  bool can_overlap_kernels_ = false;
  int cache_size_bytes_ = 0;
  absl::Status failure_;
  std::vector<void*> memory_;
  std::vector<void*> pinned_memory_;
  std::vector<cudaEvent_t> events_;
};

// The call and the runtime's words for its result.
std::string Describe(std::string_view call, cudaError_t error);

}  // namespace lockstep::compute::cuda
