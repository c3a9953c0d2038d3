// The intrinsics of backend/cuda/hopper_intrinsics.h, as the PTX manual defines them.

#pragma once

#include <emulated_intrinsics.h>

namespace lockstep::compute::cuda {

inline constexpr bool kHasWgmma = true;

struct Barrier {
  int32_t pending_chunk_count;
  uint8_t thread_count;
  uint8_t pending_thread_count;
  uint8_t parity;  // Of the current phase.
};

void InitBarrier(Barrier* barrier, int thread_count);
void ArriveExpecting(Barrier* barrier, int chunk_count);
inline void Arrive(Barrier* barrier) { ArriveExpecting(barrier, 0); }
void AwaitBarrier(Barrier* barrier, int parity);
// The destination holds NaN until a warp awaits the barrier.
void CopyBulk(uint4* to, const uint4* from, int chunk_count, Barrier* barrier);

inline uint4 AsOperand(uint4 a) { return a; }
inline void BeginProducts() {}
// A product reads shared memory and writes its sums only when it is awaited.
void StartProducts(const uint4& a, const uint4* b, int stride, bool continues, float (&sums)[32]);
inline void CommitProducts() {}
void AwaitProducts();
inline float Awaited(float& sum) { return sum; }

}  // namespace lockstep::compute::cuda
