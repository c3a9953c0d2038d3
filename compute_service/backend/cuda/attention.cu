// Paged attention in FP32. A block of threads takes one task through its blocks of 128 positions:
// first each thread scores one position for all queries, and then each warp weighs the values for a
// quarter of the queries. Scores never leave shared memory.

#include "compute_service/backend/cuda/attention_tasks.h"
#include "compute_service/backend/cuda/kv_head.h"

namespace lockstep::compute::cuda {
namespace {

static_assert(kPageTokenCount == kLaneCount);
constexpr int kWarpCount = kAttentionBlockSize / kLaneCount;

template <typename Element, int kQueries>
class Tile {
 public:
  static constexpr size_t SharedBytes(int head_size) {
    return sizeof(float) * kQueries * (head_size + kAttentionBlockSize);
  }

  __device__ Tile(const AttentionTasks& tasks, const AttentionTask& task)
      : tasks_(tasks), attention_(tasks.attention), spec_(attention_.spec), task_(task) {}

  __device__ __forceinline__ void Run() const {
    tasks_.Fetch(task_, task_.first_block * kWarpCount + Warp());
    Query own[kOwnCount];
    Softmax softmaxes[kOwnCount];
#pragma unroll
    for (int i = 0; i < kOwnCount; ++i) {
      own[i] = tasks_.QueryOf(task_, Warp() * kOwnCount + i);
      softmaxes[i] = StartOf(attention_, own[i].head);
      const float* source = attention_.queries.row(own[i].row) + own[i].head * spec_.head_size;
      for (int at = Lane(); at < spec_.head_size; at += kLaneCount) {
        queries()[at * kQueries + Warp() * kOwnCount + i] = source[at];
      }
    }
    for (int block = task_.first_block; block <= task_.last_block; ++block) {
      __syncthreads();
      if (const int page = block * kWarpCount + Warp(); (task_.all.Sees(page) >> Lane() & 1) != 0) {
        Score(HeadOf(page));
      }
      __syncthreads();
      if (!task_.is_split) tasks_.Fetch(task_, (block + 1) * kWarpCount + Warp());
      Weigh(block, own, softmaxes);
    }
  }

 private:
  using Head = KvHead<Element>;
  static constexpr int kOwnCount = kQueries / kWarpCount;

  // [query, position], and after them the queries, [element, query].
  __device__ static float* scores() { return SharedMemory<float>(); }
  __device__ static float* queries() { return scores() + kQueries * kAttentionBlockSize; }
  __device__ static float* OwnScores(int i) {
    return scores() + (Warp() * kOwnCount + i) * kAttentionBlockSize;
  }

  __device__ Head HeadOf(int page) const {
    return {attention_.pages, spec_.head_size, task_.pages[page], task_.kv_head};
  }

  // This thread's position, for all queries.
  __device__ __forceinline__ void Score(Head head) const {
    const int pair_count = spec_.head_size / 2;
    const float scale = Head::kHasScales ? head.key_scales()[Lane()] : 1;
    float chains[kQueries] = {};
#pragma unroll 16
    for (int pair = 0; pair < pair_count; ++pair) {
      const float2 key = Head::Read(head.keys[pair * kPageTokenCount + Lane()], scale);
      const auto* both = reinterpret_cast<const float4*>(queries() + 2 * pair * kQueries);
#pragma unroll
      for (int i = 0; i < kQueries / 2; ++i) {
        const float4 four = both[i];
        const float factor = i < kQueries / 4 ? key.x : key.y;
        float* chain = chains + 4 * i % kQueries;
        chain[0] = std::fma(four.x, factor, chain[0]);
        chain[1] = std::fma(four.y, factor, chain[1]);
        chain[2] = std::fma(four.z, factor, chain[2]);
        chain[3] = std::fma(four.w, factor, chain[3]);
      }
    }
#pragma unroll
    for (int i = 0; i < kQueries; ++i) {
      scores()[i * kAttentionBlockSize + Thread()] = chains[i] * spec_.scale;
    }
  }

  // Turns one query's scores into weights. `seen` is [page of the block].
  __device__ static Softmax Exponentiate(const uint32_t* seen, float* weights) {
    const auto is_seen = [&](int page) { return (seen[page] >> Lane() & 1) != 0; };
    Softmax block;
    float own[kWarpCount];
#pragma unroll
    for (int page = 0; page < kWarpCount; ++page) {
      own[page] = weights[page * kLaneCount + Lane()];
      if (is_seen(page)) block.maximum = std::max(block.maximum, own[page]);
    }
    block.maximum = JoinLanes(block.maximum, Greater());
#pragma unroll
    for (int page = 0; page < kWarpCount; ++page) {
      own[page] = Exp(own[page] - block.maximum);
      if (is_seen(page)) block.total += own[page];
    }
    block.total = JoinLanes(block.total, Plus());
#pragma unroll
    for (int page = 0; page < kWarpCount; ++page) weights[page * kLaneCount + Lane()] = own[page];
    return block;
  }

  // The chains of one pair of elements over a block's values.
  __device__ __forceinline__ void SumValues(int block, int pair, const Query* own,
                                            float2* sums) const {
#pragma unroll 1
    for (int page = block * kWarpCount; page < (block + 1) * kWarpCount; ++page) {
      uint32_t seen[kOwnCount];
      uint32_t any = 0;
#pragma unroll
      for (int i = 0; i < kOwnCount; ++i) any |= seen[i] = own[i].Sees(page);
      if (any == 0) continue;
      const Head head = HeadOf(page);
      typename Head::Pair stored[kPageTokenCount];
#pragma unroll
      for (int slot = 0; slot < kPageTokenCount; ++slot) {
        stored[slot] = head.values[slot * (spec_.head_size / 2) + pair];
      }
#pragma unroll
      for (int slot = 0; slot < kPageTokenCount; ++slot) {
        const float2 value =
            Head::Read(stored[slot], Head::kHasScales ? head.value_scales()[slot] : 1);
#pragma unroll
        for (int i = 0; i < kOwnCount; ++i) {
          const float weight = OwnScores(i)[page % kWarpCount * kPageTokenCount + slot];
          if ((seen[i] >> slot & 1) == 0) continue;
          sums[i] = {std::fma(weight, value.x, sums[i].x), std::fma(weight, value.y, sums[i].y)};
        }
      }
    }
  }

  // The running outputs are kept in the output tensor, so that a head of any size needs no
  // registers for them.
  __device__ __forceinline__ void Weigh(int block, const Query* own, Softmax* softmaxes) const {
    const int begin = block * kAttentionBlockSize;
    const int end = begin + kAttentionBlockSize;
    Softmax::Factors factors[kOwnCount] = {};
#pragma unroll
    for (int i = 0; i < kOwnCount; ++i) {
      if (!own[i].Reaches(block)) continue;
      uint32_t seen[kWarpCount];
#pragma unroll
      for (int page = 0; page < kWarpCount; ++page)
        seen[page] = own[i].Sees(block * kWarpCount + page);
      const Softmax softmax = Exponentiate(seen, OwnScores(i));
      if (!task_.is_split) {
        factors[i] = softmaxes[i].Fold(softmax);
      } else if (Lane() < 2) {
        tasks_.PartialOf(own[i], block)[spec_.head_size + Lane()] =
            Lane() == 0 ? softmax.maximum : softmax.total;
      }
    }
    __syncwarp();
    for (int pair = Lane(); pair < spec_.head_size / 2; pair += kLaneCount) {
      float2 sums[kOwnCount] = {};
      SumValues(block, pair, own, sums);
#pragma unroll
      for (int at = 0; at < 2 * kOwnCount; ++at) {
        const int i = at / 2;
        if (!own[i].Reaches(block)) continue;
        const int element = 2 * pair + at % 2;
        const float sum = at % 2 == 0 ? sums[i].x : sums[i].y;
        if (task_.is_split) {
          tasks_.PartialOf(own[i], block)[element] = sum;
          continue;
        }
        float& output = attention_.output.row(own[i].row)[own[i].head * spec_.head_size + element];
        const float earlier = own[i].begin >= begin ? 0 : output;
        const float folded = std::fma(sum, factors[i].block, earlier * factors[i].earlier);
        output =
            own[i].end > end ? folded : RoundTo(attention_.precision, folded / softmaxes[i].total);
      }
    }
  }

  const AttentionTasks& tasks_;
  const Attention& attention_;
  const AttentionSpec& spec_;
  const AttentionTask task_;
};

template <typename Element, int kQueries>
__global__ void __launch_bounds__(kAttentionBlockSize, kQueries > 8 ? 3 : 4)
    AttendKernel(AttentionTasks tasks) {
  AwaitEarlierKernels();
  const AttentionTask task = tasks.Find(static_cast<int>(blockIdx.x));
  if (!task.is_empty()) Tile<Element, kQueries>(tasks, task).Run();
}

// A task has `query_count` queries, at most kQueries.
template <typename Element, int kQueries>
void Attend(Queue& queue, const Attention& attention, int query_count = kQueries) {
  using Own = Tile<Element, kQueries>;
  static_assert(Own::SharedBytes(kMaxHeadSize) <= kPortableSharedBytes);
  const AttentionTasks tasks(attention, query_count);
  queue.Launch("Attend", AttendKernel<Element, kQueries>,
               {tasks.count(), kAttentionBlockSize, Own::SharedBytes(attention.spec.head_size)},
               tasks);
}

}  // namespace

void AttendFused(Queue& queue, const Attention& attention) {
  VisitKvType(attention.pages.type, [&](auto element) {
    using Element = decltype(element);
    // Small tasks finish sooner, and large tasks read the pages less often.
    if (attention.batch.has_whole_runs) return Attend<Element, 16>(queue, attention);
    Attend<Element, 8>(queue, attention);
  });
}

void AttendPlainly(Queue& queue, const Attention& attention) {
  Attend<float, kWarpCount>(queue, attention, 1);
}

}  // namespace lockstep::compute::cuda
