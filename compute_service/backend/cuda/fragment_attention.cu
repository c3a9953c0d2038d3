// Paged attention on the tensor cores. A warp takes a task of 16 queries through its blocks of 128
// positions. The scores stay in the registers that `mma` leaves them in, and become the next
// product's first operand there. Keys and values come straight from the pages, which hold them as
// fragments (kv_head.h).
//
// With g = lane / 4 and m = lane % 4, a lane works for queries g and g + 8. Of every eight
// positions, or elements of the output, it has 2m and 2m + 1.

#include "compute_service/backend/cuda/attention_tasks.h"
#include "compute_service/backend/cuda/decode.h"
#include "compute_service/backend/cuda/kv_head.h"

namespace lockstep::compute::cuda {
namespace {

constexpr int kQueryCount = 16;
constexpr int kWarpCount = AttentionTasks::kNeighbourCount;
constexpr int kPageCount = kAttentionBlockSize / kPageTokenCount;
constexpr int kStepSize = 16;
constexpr int kOutputGroupSize = 32;  // Elements of the output whose chains run side by side.

// In shared memory, each lane keeps where its results go, and its own fragments of the queries and
// of the outputs.
constexpr int StepCount(int head_size) { return CeilDivide(head_size, kStepSize); }
constexpr int WarpChunkCount(int head_size) {
  return (1 + StepCount(head_size) + RoundUp(head_size, kOutputGroupSize) / 8) * kLaneCount;
}

class Tile {
 public:
  __device__ Tile(const AttentionTasks& tasks, const AttentionTask& task)
      : tasks_(tasks),
        attention_(tasks.attention),
        head_size_(attention_.spec.head_size),
        task_(task),
        queries_(SharedMemory<uint4>() + Warp() * WarpChunkCount(head_size_) + kLaneCount + Lane()),
        outputs_(reinterpret_cast<float4*>(queries_ + StepCount(head_size_) * kLaneCount)) {}

  __device__ __forceinline__ void Run() {
    if (task_.is_split) {
#pragma unroll
      for (int page = 0; page < kPageCount; ++page) {
        tasks_.Fetch(task_, task_.first_block * kPageCount + page);
      }
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      own_[i] = tasks_.QueryOf(task_, Lane() / 4 + 8 * i);
      softmaxes_[i] = StartOf(attention_, own_[i].head);
      Destination(i) = task_.is_split
                           ? tasks_.PartialOf(own_[i], task_.first_block)
                           : attention_.output.row(own_[i].row) + own_[i].head * head_size_;
    }
    LoadQueries();
    for (int block = task_.first_block; block <= task_.last_block; ++block) {
      // A page that no query sees may have been released. Another page is read instead, with
      // weights of zero.
      int pages[kPageCount];
#pragma unroll
      for (int i = 0; i < kPageCount; ++i) {
        const int page = std::clamp(block * kPageCount + i, task_.all.begin / kPageTokenCount,
                                    (task_.all.end - 1) / kPageTokenCount);
        pages[i] = task_.pages[page];
      }
      Scores scores = {};
      Score(pages, scores);
      const Softmax softmaxes[] = {Exponentiate(block, 0, scores), Exponentiate(block, 1, scores)};
      Weigh(block, pages, scores, softmaxes);
    }
  }

 private:
  // [page, eight of its positions, query * 2 + position % 2]
  using Scores = float[kPageCount][4][4];

  __device__ float*& Destination(int query) const {
    return reinterpret_cast<float**>(queries_ - kLaneCount)[query];
  }

  __device__ FragmentKvHead HeadOf(int page) const {
    return {attention_.pages, head_size_, page, task_.kv_head};
  }

  __device__ __forceinline__ void LoadQueries() const {
    const auto pair = [&](int query, int element) -> uint32_t {
      const float* head = attention_.queries.row(own_[query].row) + own_[query].head * head_size_;
      const int at = std::min(element, head_size_ - 2);
      const uint32_t both =
          PackBf16(WithinOperandRange(head[at]), WithinOperandRange(head[at + 1]));
      return element < head_size_ ? both : 0;
    };
#pragma unroll 4
    for (int step = 0; step < StepCount(head_size_); ++step) {
      const int element = step * kStepSize + Lane() % 4 * 2;
      queries_[step * kLaneCount] = {pair(0, element), pair(1, element), pair(0, element + 8),
                                     pair(1, element + 8)};
    }
  }

  __device__ __forceinline__ void Score(const int* pages, Scores& scores) const {
    const int last_pair = head_size_ / 2 - 1;  // Past it, the queries are zeros.
#pragma unroll 2
    for (int step = 0; step < StepCount(head_size_); ++step) {
      const uint4 queries = LoadShared(queries_ + step * kLaneCount);
      const int pair = step * kStepSize / 2 + Lane() % 4;
#pragma unroll
      for (int page = 0; page < kPageCount; ++page) {
        const uint4* keys = HeadOf(pages[page]).keys;
        const uint4 first = keys[std::min(pair, last_pair) * 8 + Lane() / 4];
        const uint4 second = keys[std::min(pair + 4, last_pair) * 8 + Lane() / 4];
#pragma unroll
        for (int i = 0; i < 4; ++i) {
          MultiplyBf16(queries, {WordOf(first, i), WordOf(second, i)}, scores[page][i]);
        }
      }
    }
  }

  // Turns one query's scores into weights.
  __device__ __forceinline__ Softmax Exponentiate(int block, int query, Scores& scores) const {
    constexpr int kOwnCount = kPageCount * 8;
    const auto score_at = [&](int i) -> float& {
      return scores[i / 8][i / 2 % 4][query * 2 + i % 2];
    };
    const int first = block * kAttentionBlockSize + Lane() % 4 * 2 - own_[query].begin;
    const auto seen_count = static_cast<uint32_t>(own_[query].end - own_[query].begin);
    Softmax softmax;
#pragma unroll
    for (int i = 0; i < kOwnCount; ++i) {
      const bool is_seen = static_cast<uint32_t>(first + i / 2 * 8 + i % 2) < seen_count;
      score_at(i) = is_seen ? score_at(i) * attention_.spec.scale : -kInfinity;
      softmax.maximum = std::max(softmax.maximum, score_at(i));
    }
#pragma unroll
    for (int half = 2; half > 0; half /= 2) {
      softmax.maximum =
          std::max(softmax.maximum, __shfl_xor_sync(kAllLanes, softmax.maximum, half));
    }
    // The lane has 8 of the 32 chains, and folds them by halves as FoldChains does.
    float chains[8] = {};
#pragma unroll
    for (int i = 0; i < kOwnCount; ++i) {
      score_at(i) = Exp(score_at(i) - softmax.maximum);
      chains[i % 8] += score_at(i);
    }
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      chains[i] = (chains[i] + chains[i + 4]) + (chains[i + 2] + chains[i + 6]);
      chains[i] += __shfl_xor_sync(kAllLanes, chains[i], 2);
      chains[i] += __shfl_xor_sync(kAllLanes, chains[i], 1);
    }
    softmax.total = chains[0] + chains[1];
    return softmax;
  }

  __device__ __forceinline__ void Weigh(int block, const int* pages, const Scores& scores,
                                        const Softmax* softmaxes) {
    // No weight is above 1, so only the lower end of the operand range needs checking.
    const auto pair = [](const float* both) {
      return PackBf16(both[0] < kLeastOperand ? 0 : both[0], both[1] < kLeastOperand ? 0 : both[1]);
    };
    uint4 weights[kPageCount][2];
#pragma unroll
    for (int i = 0; i < kPageCount * 2; ++i) {
      const auto* own = scores[i / 2] + i % 2 * 2;
      weights[i / 2][i % 2] = {pair(own[0]), pair(own[0] + 2), pair(own[1]), pair(own[1] + 2)};
    }
    Softmax::Factors factors[2] = {};
    float* destinations[2] = {};  // Set once a query's result, or its partial one, is complete.
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (!own_[i].Reaches(block)) continue;
      if (task_.is_split) {
        destinations[i] = Destination(i);
        destinations[i][head_size_ + Lane() % 2] =
            Lane() % 2 == 0 ? softmaxes[i].maximum : softmaxes[i].total;
        continue;
      }
      factors[i] = softmaxes_[i].Fold(softmaxes[i]);
      if (own_[i].Reaches(block + 1)) continue;
      destinations[i] = Destination(i);
    }

    for (int first = 0; first < head_size_; first += kOutputGroupSize) {
      float sums[kOutputGroupSize / 8][4] = {};
#pragma unroll
      for (int page = 0; page < kPageCount; ++page) {
        const FragmentKvHead head = HeadOf(Afresh(pages[page]));
#pragma unroll
        for (int i = 0; i < kOutputGroupSize / 8; ++i) {
          const int element = std::min(first + 8 * i + Lane() / 4, head_size_ - 1);
          const uint4 values = head.values[element * 4 + Lane() % 4];
          MultiplyBf16(weights[page][0], {values.x, values.y}, sums[i]);
          MultiplyBf16(weights[page][1], {values.z, values.w}, sums[i]);
        }
      }
#pragma unroll
      for (int i = 0; i < kOutputGroupSize / 8; ++i) {
        if (!task_.is_split) Fold(block, factors, outputs_ + (first / 8 + i) * kLaneCount, sums[i]);
        const int element = first + 8 * i + Lane() % 4 * 2;
#pragma unroll
        for (int j = 0; j < 4; ++j) {
          if (destinations[j / 2] == nullptr || element >= head_size_) continue;
          destinations[j / 2][element + j % 2] =
              task_.is_split ? sums[i][j] : sums[i][j] / softmaxes_[j / 2].total;
        }
      }
    }
  }

  // Takes the earlier blocks' outputs into this block's sums, and keeps those for the next.
  __device__ __forceinline__ void Fold(int block, const Softmax::Factors* factors, float4* kept,
                                       float (&sums)[4]) const {
    const float4 four = LoadShared(kept);
    const float earlier[] = {four.x, four.y, four.z, four.w};
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const float own = own_[i / 2].begin < block * kAttentionBlockSize ? earlier[i] : 0;
      sums[i] = std::fma(sums[i], factors[i / 2].block, own * factors[i / 2].earlier);
    }
    *kept = {sums[0], sums[1], sums[2], sums[3]};
  }

  const AttentionTasks& tasks_;
  const Attention& attention_;
  const int head_size_;
  const AttentionTask task_;
  uint4* const queries_;   // [step, lane], from this lane's first.
  float4* const outputs_;  // [eight elements, lane], from this lane's first.
  Query own_[2];
  Softmax softmaxes_[2];
};

__global__ void __launch_bounds__(kWarpCount* kLaneCount, kArchitecture < 100 ? 3 : 2)
    AttendKernel(AttentionTasks tasks) {
  AwaitEarlierKernels();
  const AttentionTask task = tasks.Find(static_cast<int>(blockIdx.x) * WarpCount() + Warp());
  if (!task.is_empty()) Tile(tasks, task).Run();
}

}  // namespace

void AttendOnTensorCores(Queue& queue, const Attention& attention) {
  constexpr auto kWarpBytes = [](int head_size) {
    return sizeof(uint4) * WarpChunkCount(head_size);
  };
  static_assert(kWarpBytes(kMaxFusedHeadSize) * (kWarpCount / 2) <= kPortableSharedBytes);
  const size_t warp_bytes = kWarpBytes(attention.spec.head_size);
  const int warp_count =
      warp_bytes * kWarpCount <= kPortableSharedBytes ? kWarpCount : kWarpCount / 2;
  const AttentionTasks tasks(attention, kQueryCount);
  queue.Launch("Attend", AttendKernel,
               {tasks.count() / warp_count, warp_count * kLaneCount, warp_bytes * warp_count},
               tasks);
}

}  // namespace lockstep::compute::cuda
