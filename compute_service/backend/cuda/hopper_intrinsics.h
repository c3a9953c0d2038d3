// The instructions that only the kernels for compute capability 9.0 use: `mbarrier`, bulk copies
// and `wgmma`. Without nvcc, the tests' emulator has them.

#pragma once

#include "compute_service/backend/cuda/intrinsics.h"

#ifndef __CUDACC__
#include <emulated_hopper_intrinsics.h>
#else
namespace lockstep::compute::cuda {

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
inline constexpr bool kHasWgmma = true;
#else
inline constexpr bool kHasWgmma = false;
#endif

__device__ inline uint32_t SharedAddress(const void* address) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(address));
}

// A barrier in shared memory. A phase of it ends once all its threads have arrived and all the
// copies that they expect have finished.
using Barrier = uint64_t;

__device__ inline void InitBarrier(Barrier* barrier, int thread_count) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(SharedAddress(barrier)),
               "r"(thread_count)
               : "memory");
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

__device__ inline void Arrive(Barrier* barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(SharedAddress(barrier)) : "memory");
}

__device__ inline void ArriveExpecting(Barrier* barrier, int chunk_count) {
  asm volatile(
      "mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(SharedAddress(barrier)),
      "r"(16 * chunk_count)
      : "memory");
}

// Waits for the end of the phase with this parity. The first phase has parity 0. Called by a whole
// warp.
__device__ inline void AwaitBarrier(Barrier* barrier, int parity) {
  asm volatile(
      "{ .reg .pred p; again: mbarrier.try_wait.parity.shared::cta.b64 p, [%0], %1; @!p bra again; "
      "}" ::"r"(SharedAddress(barrier)),
      "r"(parity)
      : "memory");
}

// Starts a copy from global to shared memory, and reports its end to the barrier.
__device__ inline void CopyBulk(uint4* to, const uint4* from, int chunk_count, Barrier* barrier) {
  asm volatile(
      "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1], %2, [%3];" ::
          "r"(SharedAddress(to)),
      "l"(from), "r"(16 * chunk_count), "r"(SharedAddress(barrier))
      : "memory");
}

// All four warps of a warpgroup must call the remaining functions together.

// A copy of `a` in registers of its own. The assembler runs products one by one if a loop writes
// the next operands to the variable that a running product was given.
__device__ __forceinline__ uint4 AsOperand(uint4 a) {
  a = {InRegister(a.x), InRegister(a.y), InRegister(a.z), InRegister(a.w)};
  asm volatile("" : "+r"(a.x), "+r"(a.y), "+r"(a.z), "+r"(a.w));
  return a;
}

// It must stand between any other use of a product's registers and that product.
__device__ inline void BeginProducts() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Starts eight MultiplyBf16 of each warp's own `a`, for 64 columns of b that all four warps share.
// `b` is in shared memory: b[j] has the first eight elements of column j, and b[stride + j] the
// rest. Unless it `continues` their chains, the sums start from zero. They must not be touched
// until AwaitProducts has waited for them.
__device__ __forceinline__ void StartProducts(const uint4& a, const uint4* b, int stride,
                                              bool continues, float (&sums)[32]) {
  constexpr uint64_t kEightColumns = 8;  // The descriptor counts in units of 16 bytes.
  const auto address = SharedAddress(b);
  const uint64_t descriptor = kEightColumns << 32 | (address / 16 + (stride << 16));
  asm volatile(
      "{ .reg .pred p; setp.ne.b32 p, %37, 0; wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
      "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
      "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
      "{%32, %33, %34, %35}, %36, p, 1, 1, 0; }"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]), "+f"(sums[4]), "+f"(sums[5]),
        "+f"(sums[6]), "+f"(sums[7]), "+f"(sums[8]), "+f"(sums[9]), "+f"(sums[10]), "+f"(sums[11]),
        "+f"(sums[12]), "+f"(sums[13]), "+f"(sums[14]), "+f"(sums[15]), "+f"(sums[16]),
        "+f"(sums[17]), "+f"(sums[18]), "+f"(sums[19]), "+f"(sums[20]), "+f"(sums[21]),
        "+f"(sums[22]), "+f"(sums[23]), "+f"(sums[24]), "+f"(sums[25]), "+f"(sums[26]),
        "+f"(sums[27]), "+f"(sums[28]), "+f"(sums[29]), "+f"(sums[30]), "+f"(sums[31])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "l"(descriptor), "r"(continues ? 1 : 0));
}

__device__ inline void CommitProducts() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all committed products.
__device__ inline void AwaitProducts() {
  asm volatile("wgmma.wait_group.sync.aligned 0;" ::: "memory");
}

// Reads a sum of an awaited product. The compiler cannot move this before the wait.
__device__ __forceinline__ float Awaited(float& sum) {
  asm volatile("" : "+f"(sum)::"memory");
  return sum;
}

}  // namespace lockstep::compute::cuda
#endif
