// Barriers in shared memory, bulk copies and `wgmma`. All of them finish as late as they may.

#include <emulated_hopper_intrinsics.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

namespace lockstep::compute::cuda {
namespace {

struct BulkCopy {
  uint4* to;
  const uint4* from;
  int chunk_count;
};

struct StartedProduct {
  uint4 a;
  const uint4* b;
  int stride;
  bool continues;
  float* sums;
};

std::vector<BulkCopy>& CopiesOf(const Barrier* barrier) {
  static std::map<const Barrier*, std::vector<BulkCopy>> copies;
  return copies[barrier];
}

std::vector<StartedProduct>& OwnProducts() {
  static std::array<std::vector<StartedProduct>, 1024> products;
  return products[threadIdx.x];
}

void EndPhaseIfDue(Barrier& barrier) {
  if (barrier.pending_thread_count != 0 || barrier.pending_chunk_count != 0) return;
  barrier.pending_thread_count = barrier.thread_count;
  barrier.parity ^= 1;
}

bool HasEnded(Barrier& barrier, int parity) {
  if (barrier.parity != parity) return true;
  for (const BulkCopy& copy : std::exchange(CopiesOf(&barrier), {})) {
    std::copy_n(copy.from, copy.chunk_count, copy.to);
    barrier.pending_chunk_count -= copy.chunk_count;
  }
  EndPhaseIfDue(barrier);
  return barrier.parity != parity;
}

}  // namespace

void InitBarrier(Barrier* barrier, int thread_count) {
  const auto count = static_cast<uint8_t>(thread_count);
  *barrier = {.thread_count = count, .pending_thread_count = count};
}

void ArriveExpecting(Barrier* barrier, int chunk_count) {
  barrier->pending_chunk_count += chunk_count;
  --barrier->pending_thread_count;
  EndPhaseIfDue(*barrier);
}

void AwaitBarrier(Barrier* barrier, int parity) {
  while (!emulator::FromLane(threadIdx.x % 32 == 0 && HasEnded(*barrier, parity), 0))
    emulator::YieldWarp();
}

void CopyBulk(uint4* to, const uint4* from, int chunk_count, Barrier* barrier) {
  std::fill_n(to, chunk_count, uint4{~0U, ~0U, ~0U, ~0U});
  CopiesOf(barrier).push_back({to, from, chunk_count});
}

void StartProducts(const uint4& a, const uint4* b, int stride, bool continues, float (&sums)[32]) {
  OwnProducts().push_back({a, b, stride, continues, sums});
}

void AwaitProducts() {
  const size_t lane = threadIdx.x % 32;
  for (const StartedProduct& product : std::exchange(OwnProducts(), {})) {
    for (size_t i = 0; i < 8; ++i) {
      const auto word = [&](int offset) {
        return reinterpret_cast<const uint32_t*>(product.b + offset + 8 * i + lane / 4)[lane % 4];
      };
      float sums[4] = {};
      if (product.continues) std::copy_n(product.sums + 4 * i, 4, sums);
      MultiplyBf16(product.a, {word(0), word(product.stride)}, sums);
      std::copy_n(sums, 4, product.sums + 4 * i);
    }
  }
}

}  // namespace lockstep::compute::cuda
