// Combines the partial results of split attention (batch_view.h), in the order of their positions.
// The rescaling factors of 32 blocks are computed at once, one in each lane, so that only two FMAs
// for each block remain sequential.

#include "compute_service/backend/cuda/attention_tasks.h"
#include "compute_service/backend/cuda/elements.h"

namespace lockstep::compute::cuda {
namespace {

// The greatest value of the lanes below this one.
__device__ float GreatestBelowLane(float value) {
#pragma unroll
  for (int distance = 1; distance < kLaneCount; distance *= 2) {
    value = std::max(value, __shfl_up_sync(kAllLanes, value, distance));
  }
  value = __shfl_up_sync(kAllLanes, value, 1);
  return Lane() == 0 ? -kInfinity : value;
}

// A warp takes 32 elements of one head.
struct FoldStep {
  __device__ void operator()(int row, int head) const {
    constexpr int kLoadCount = 16;
    const int size = attention.spec.head_size;
    const int column = TakeDigit(head, RoundUp(size, kLaneCount));
    const RowView view = attention.batch.rows[row];
    if (view.first_partial < 0) return;
    const int last_block = view.position / kAttentionBlockSize;
    const auto partial_of = [&](int block) {
      return PartialOf(attention, view.first_partial + std::min(block, last_block), head);
    };
    Softmax all = StartOf(attention, head);
    float output = 0;
    for (int first = attention.spec.FirstVisiblePosition(view.position) / kAttentionBlockSize;
         first <= last_block; first += kLaneCount) {
      const Softmax own = {partial_of(first + Lane())[size], partial_of(first + Lane())[size + 1]};
      Softmax so_far = {std::max(all.maximum, GreatestBelowLane(own.maximum))};
      const Softmax::Factors factors = so_far.Fold(own);
      all.maximum = __shfl_sync(kAllLanes, so_far.maximum, kLaneCount - 1);
      for (int lane = 0; lane < kLaneCount && first + lane <= last_block; lane += kLoadCount) {
        float values[kLoadCount];
#pragma unroll
        for (int i = 0; i < kLoadCount; ++i) {
          values[i] = partial_of(first + lane + i)[std::min(column, size - 1)];
        }
#pragma unroll
        for (int i = 0; i < kLoadCount; ++i) {
          if (first + lane + i > last_block) break;
          const float earlier = __shfl_sync(kAllLanes, factors.earlier, lane + i);
          const float block = __shfl_sync(kAllLanes, factors.block, lane + i);
          const float total = __shfl_sync(kAllLanes, own.total, lane + i);
          all.total = std::fma(total, block, all.total * earlier);
          output = std::fma(values[i], block, output * earlier);
        }
      }
    }
    if (column >= size) return;
    attention.output.row(row)[head * size + column] =
        RoundTo(attention.precision, output / all.total);
  }

  Attention attention;
};

}  // namespace

void FoldPartials(Queue& queue, const Attention& attention) {
  const AttentionSpec& spec = attention.spec;
  ForEachElement(queue, "FoldPartials", attention.batch.split_row_end,
                 spec.query_head_count * RoundUp(spec.head_size, kLaneCount), FoldStep{attention});
}

}  // namespace lockstep::compute::cuda
