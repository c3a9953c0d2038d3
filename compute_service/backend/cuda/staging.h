// Gathers arrays in pinned memory and sends them to the GPU in one copy. The same sizes give the
// same addresses, as a graph needs. Not thread-safe.

#pragma once

#include <span>

#include "compute_service/backend/cuda/gpu.h"

namespace lockstep::compute::cuda {

class Staging {
 public:
  static constexpr size_t kAlignmentBytes = 16;

  template <typename T>
  struct Array {
    T* on_host;
    const T* on_device;
  };

  // `gpu` must outlive the result.
  static absl::StatusOr<Staging> Create(Gpu& gpu, size_t size_bytes);

  size_t size_bytes() const { return size_bytes_; }

  // Starts anew, once the last copy has left the host's memory.
  void Clear();

  // There must be room.
  template <typename T>
  Array<T> Add(size_t count) {
    const size_t offset = Take(count * sizeof(T));
    return {reinterpret_cast<T*>(on_host_ + offset), reinterpret_cast<T*>(on_device_ + offset)};
  }

  template <typename T>
  const T* Add(std::span<const T> values) {
    const Array<T> array = Add<T>(values.size());
    std::ranges::copy(values, array.on_host);
    return array.on_device;
  }

  // Uploads the arrays after the kernels that have been launched so far.
  void Send();
  // Uploads the arrays while earlier kernels still run. None of those kernels may read the previous
  // upload.
  void SendAhead();

 private:
  Staging(Gpu& gpu, size_t size_bytes) : gpu_(&gpu), size_bytes_(size_bytes) {}

  size_t Take(size_t size_bytes);
  void SendOn(cudaStream_t stream);

  Gpu* gpu_;
  size_t size_bytes_;
  size_t used_bytes_ = 0;
  std::byte* on_host_ = nullptr;
  std::byte* on_device_ = nullptr;
  cudaEvent_t sent_ = nullptr;
};

}  // namespace lockstep::compute::cuda
