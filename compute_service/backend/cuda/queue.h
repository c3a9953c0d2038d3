// A CUDA stream as the code that launches kernels sees it. It keeps the first error, and launches
// nothing after that. It owns nothing.

#pragma once

#include <cuda_runtime.h>

#include <cstddef>
#include <cstdint>

namespace lockstep::compute::cuda {

inline constexpr int kLaneCount = 32;
// The shared memory that a block gets by default, and the most that every supported GPU allows it.
inline constexpr int kDefaultSharedBytes = 48 << 10;
inline constexpr int kPortableSharedBytes = 99 << 10;

struct Grid {
  int64_t block_count = 0;
  int thread_count = 0;
  size_t shared_bytes = 0;
};

struct Queue {
  bool ok() const { return error == cudaSuccess; }

  // Returns whether all is still well. `call` must be a literal.
  bool Check(const char* call, cudaError_t result) {
    if (ok() && result != cudaSuccess) {
      error = result;
      failed_call = call;
    }
    return ok();
  }

  template <typename Arguments>
  void Launch(const char* name, void (*kernel)(Arguments), Grid grid, const Arguments& arguments) {
    if (grid.block_count > INT32_MAX) Check(name, cudaErrorInvalidConfiguration);
    if (!ok() || grid.block_count == 0) return;
    if (grid.shared_bytes > kDefaultSharedBytes) {
      Check(name, cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                       max_shared_bytes));
    }
    cudaLaunchAttribute overlap = {.id = cudaLaunchAttributeProgrammaticStreamSerialization};
    overlap.val.programmaticStreamSerializationAllowed = 1;
    const cudaLaunchConfig_t config = {.gridDim = dim3(grid.block_count),
                                       .blockDim = dim3(grid.thread_count),
                                       .dynamicSmemBytes = grid.shared_bytes,
                                       .stream = stream,
                                       .attrs = &overlap,
                                       .numAttrs = overlaps_kernels ? 1U : 0U};
    Check(name, cudaLaunchKernelEx(&config, kernel, arguments));
  }

  cudaStream_t stream = nullptr;
  int multiprocessor_count = 0;
  int max_shared_bytes = 0;       // What this GPU allows a block.
  bool has_wgmma = false;         // Whether the GPU and the loaded kernels both have it.
  bool overlaps_kernels = false;  // See AwaitEarlierKernels.
  size_t prefetch_bytes = 0;      // How many weights a product may fetch ahead into the cache.
  cudaError_t error = cudaSuccess;
  const char* failed_call = nullptr;
};

}  // namespace lockstep::compute::cuda
