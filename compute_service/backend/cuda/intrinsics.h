// The instructions that kernels use beyond CUDA C++. Without nvcc, the tests' emulator has them.

#pragma once

#include <cuda_runtime.h>

#include <cstdint>

#ifndef __CUDACC__
#include <emulated_intrinsics.h>
#else
namespace lockstep::compute::cuda {

// The compute capability, times ten, that this code is being compiled for. The same kernel needs
// more registers on some. The host's pass sees 90, and must not depend on it.
#ifdef __CUDA_ARCH__
inline constexpr int kArchitecture = __CUDA_ARCH__ / 10;
#else
inline constexpr int kArchitecture = 90;
#endif

// All of a block's shared memory. Its size is given at the launch, and it is aligned to 16 bytes.
template <typename T>
__device__ T* SharedMemory() {
  extern __shared__ uint4 shared_memory[];
  return reinterpret_cast<T*>(shared_memory);
}

// From sm_90 on, a kernel starts while those before it still run, which hides its launch. Every
// thread calls this before it touches anything that they may read or write.
__device__ inline void AwaitEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// Returns the same value, but hides that from the compiler. The compiler would otherwise hoist
// everything that depends on it out of a loop that mostly runs once, and run out of registers.
__device__ inline int Afresh(int value) {
  asm volatile("" : "+r"(value));
  return value;
}

// A constant that stays in a register. The assembler would otherwise load it anew for each byte
// permutation. Blocks have one dimension, so this adds nothing.
__device__ inline uint32_t InRegister(uint32_t constant) { return constant + threadIdx.y; }

// Prefetches into the L2 cache.
__device__ inline void Prefetch(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// Prefetches a range into the L2 cache, from one thread. Both arguments are multiples of 16. Before
// sm_90 it does nothing, since it would need an instruction for each cache line.
__device__ inline void PrefetchRange([[maybe_unused]] const void* address,
                                     [[maybe_unused]] uint32_t size_bytes) {
#if __CUDA_ARCH__ >= 900
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(address), "r"(size_bytes));
#endif
}

// Starts a copy from global to shared memory. It belongs to the group that CommitCopies next
// closes.
__device__ inline void CopyAsync(uint4* to, const uint4* from) {
  const auto address = static_cast<uint32_t>(__cvta_generic_to_shared(to));
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(address), "l"(from));
}

__device__ inline void CommitCopies() { asm volatile("cp.async.commit_group;"); }

// Waits until at most kPendingCount of this thread's copy groups are still in flight.
template <int kPendingCount>
__device__ void AwaitCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPendingCount) : "memory");
}

// A plain load by all lanes of a warp, whose bank conflicts the emulator counts.
template <typename T>
__device__ T LoadShared(const T* address) {
  return *address;
}

// A load that bypasses the L1 cache. It is for weights, which never change and would only crowd
// that cache.
__device__ inline uint4 LoadOnce(const uint4* address) {
  uint4 value;
  asm("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
      : "=r"(value.x), "=r"(value.y), "=r"(value.z), "=r"(value.w)
      : "l"(address));
  return value;
}

// Each of the selector's four low nibbles picks one of the eight bytes of `low` and `high`. With
// its bit 3 set, it gives eight copies of that byte's sign.
__device__ inline uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(result) : "r"(low), "r"(high), "r"(selector));
  return result;
}

// Two FP16 values, the low one first.
__device__ inline void WidenHalves(uint32_t halves, float* values) {
  asm("{ .reg .f16 low, high; mov.b32 {low, high}, %2; cvt.f32.f16 %0, low; cvt.f32.f16 %1, high; }"
      : "=f"(values[0]), "=f"(values[1])
      : "r"(halves));
}

// Rounds both to the nearest BF16, ties to even.
__device__ inline uint32_t PackBf16(float low, float high) {
  uint32_t pair;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
  return pair;
}

// Two products of BF16 numbers.
__device__ inline uint32_t MultiplyBf16Pairs(uint32_t a, uint32_t b) {
  uint32_t pair;
  asm("fma.rn.bf16x2 %0, %1, %2, %3;" : "=r"(pair) : "r"(a), "r"(b), "r"(0x80008000));
  return pair;
}

// sums[16, 8] += a[16, 16] b[16, 8] in BF16, by the whole warp, in the steps of the GPU's family
// (numerics/tensor_cores.h). With g = lane / 4 and m = lane % 4, a lane holds a[g][2m...],
// a[g + 8][2m...], a[g][8 + 2m...] and a[g + 8][8 + 2m...]; b[2m...][g] and b[8 + 2m...][g]; and
// the sums as below.
__device__ inline void MultiplyBf16(const uint4& a, uint2 b, float (&sums)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

// sums[16, 8] += a[16, 32] b[32, 8] in int8, by the whole warp. With g = lane / 4 and m = lane % 4,
// a lane holds a[g][4m...], a[g + 8][4m...], a[g][16 + 4m...] and a[g + 8][16 + 4m...];
// b[4m...][g] and b[16 + 4m...][g]; and sums[g][2m], [g][2m + 1], [g + 8][2m] and [g + 8][2m + 1].
__device__ inline void MultiplyInt8(const uint32_t (&a)[4], uint2 b, int (&sums)[4]) {
  asm volatile(
      "mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 "
      "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
      : "+r"(sums[0]), "+r"(sums[1]), "+r"(sums[2]), "+r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b.x), "r"(b.y));
}

}  // namespace lockstep::compute::cuda
#endif
