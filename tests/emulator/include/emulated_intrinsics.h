// CUDA's intrinsics and those of backend/cuda/intrinsics.h, as the PTX manual defines them.

#pragma once

#include <cuda_runtime.h>

#include <array>
#include <bit>
#include <cstring>

#include "compute_service/numerics/formats.h"

namespace lockstep::emulator {

struct Place {
  constexpr explicit Place(const char* file = __builtin_FILE(), int line = __builtin_LINE())
      : file(file), line(line) {}

  const char* file;
  int line;
};

using LaneWords = std::array<uint32_t, 6>;

// For a thread of a kernel.
void AwaitBlock(Place place);
void AwaitWarp(Place place);
// Called by a whole warp. It lets the block's other warps run.
void YieldWarp();
// Waits for the whole warp, and returns the words of each lane. Valid until the next call.
const LaneWords* Exchange(const LaneWords& own);
void* SharedBytes();
void NoteAwaitOfEarlierKernels();
void NoteSharedLoad(const void* address, size_t size_bytes);
// The destination holds NaN until the copy is awaited.
void StartCopy(uint4* to, const uint4* from);
void CommitCopies();
void AwaitCopies(int pending_count);

template <typename T>
T FromLane(T value, unsigned lane) {
  LaneWords words = {};
  std::memcpy(words.data(), &value, sizeof value);
  std::memcpy(&value, Exchange(words)[lane % 32].data(), sizeof value);
  return value;
}

}  // namespace lockstep::emulator

// NOLINTBEGIN
inline void __syncthreads(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  lockstep::emulator::AwaitBlock(lockstep::emulator::Place(file, line));
}
inline void __syncwarp(const char* file = __builtin_FILE(), int line = __builtin_LINE()) {
  lockstep::emulator::AwaitWarp(lockstep::emulator::Place(file, line));
}
template <typename T>
T __shfl_sync(unsigned, T value, int lane) {
  return lockstep::emulator::FromLane(value, lane);
}
template <typename T>
T __shfl_xor_sync(unsigned, T value, int bits) {
  return lockstep::emulator::FromLane(value, threadIdx.x ^ bits);
}
template <typename T>
T __shfl_up_sync(unsigned, T value, unsigned distance) {
  return lockstep::emulator::FromLane(value,
                                      threadIdx.x - (threadIdx.x % 32 >= distance ? distance : 0));
}
inline uint32_t __ballot_sync(unsigned, bool vote) {
  const auto* all = lockstep::emulator::Exchange({vote});
  uint32_t votes = 0;
  for (int lane = 0; lane < 32; ++lane) votes |= all[lane][0] << lane;
  return votes;
}
inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __popc(uint32_t bits) { return std::popcount(bits); }
// Threads take turns, so this is atomic. There is none for floats.
inline int atomicAdd(int* sum, int value) { return (*sum += value) - value; }
inline void __threadfence() {}
inline int __ldcg(const int* address) { return *address; }
// NOLINTEND

namespace lockstep::compute::cuda {

inline constexpr int kArchitecture = 90;

template <typename T>
T* SharedMemory() {
  return static_cast<T*>(emulator::SharedBytes());
}

inline void AwaitEarlierKernels() { emulator::NoteAwaitOfEarlierKernels(); }

inline int Afresh(int value) { return value; }

inline uint32_t InRegister(uint32_t constant) { return constant; }

// The read lets AddressSanitizer check the address.
inline void Prefetch(const void* address) {
  static_cast<void>(*static_cast<const volatile char*>(address));
}

inline void PrefetchRange(const void* address, uint32_t size_bytes) {
  Prefetch(address);
  Prefetch(static_cast<const char*>(address) + size_bytes - 1);
}

inline void CopyAsync(uint4* to, const uint4* from) { emulator::StartCopy(to, from); }

inline void CommitCopies() { emulator::CommitCopies(); }

template <int kPendingCount>
void AwaitCopies() {
  emulator::AwaitCopies(kPendingCount);
}

template <typename T>
T LoadShared(const T* address) {
  const T value = *address;
  emulator::NoteSharedLoad(address, sizeof value);
  return value;
}

inline uint32_t PackBf16(float low, float high) {
  return RoundToBf16(low).bits | uint32_t{RoundToBf16(high).bits} << 16;
}

inline uint32_t MultiplyBf16Pairs(uint32_t a, uint32_t b) {
  const auto half = [](uint32_t bits) { return Widen(Bf16{static_cast<uint16_t>(bits)}); };
  return PackBf16(half(a) * half(b), half(a >> 16) * half(b >> 16));
}

void MultiplyBf16(const uint4& a, uint2 b, float (&sums)[4]);

inline uint4 LoadOnce(const uint4* address) { return *address; }

inline uint32_t PermuteBytes(uint32_t low, uint32_t high, uint32_t selector) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selector >>= 4) {
    uint32_t byte = (uint64_t{high} << 32 | low) >> 8 * (selector & 7) & 255;
    if ((selector & 8) != 0) byte = byte / 128 * 255;
    result |= byte << 8 * i;
  }
  return result;
}

inline void WidenHalves(uint32_t halves, float* values) {
  values[0] = Widen(Fp16{static_cast<uint16_t>(halves)});
  values[1] = Widen(Fp16{static_cast<uint16_t>(halves >> 16)});
}

inline void MultiplyInt8(const uint32_t (&a)[4], uint2 b, int (&sums)[4]) {
  const emulator::LaneWords* lanes = emulator::Exchange({a[0], a[1], a[2], a[3], b.x, b.y});
  for (unsigned i = 0; i < 4; ++i) {
    const unsigned row = threadIdx.x % 32 / 4 + i / 2 * 8;
    const unsigned column = threadIdx.x % 4 * 2 + i % 2;
    for (unsigned k = 0; k < 32; ++k) {
      const uint32_t left = lanes[row % 8 * 4 + k % 16 / 4][k / 16 * 2 + row / 8];
      const uint32_t right = lanes[column * 4 + k % 16 / 4][4 + k / 16];
      sums[i] += static_cast<int8_t>(left >> k % 4 * 8) * static_cast<int8_t>(right >> k % 4 * 8);
    }
  }
}

}  // namespace lockstep::compute::cuda
