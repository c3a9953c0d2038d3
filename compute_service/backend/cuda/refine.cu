// Computes in full the logits that a row needs: those that its mask allows and, where there are
// estimates, that these do not rule out.

#include "compute_service/backend/cuda/elements.h"
#include "compute_service/backend/cuda/kernels.h"
#include "compute_service/backend/cuda/tokens.h"
#include "compute_service/numerics/estimates.h"

namespace lockstep::compute::cuda {
namespace {

__device__ Interval IntervalOf(const ErrorBounds& bounds, TokenId token, float estimate,
                               float input_length) {
  if (bounds.scales != nullptr) estimate *= bounds.scales[token];
  return {estimate, bounds.radii[token], input_length};
}

__device__ float NoiseOf(const SamplingQuery& query, TokenId token) {
  return Gumbel(NoiseBits(query, token));
}

// A block for each row that has estimates.
__global__ void __launch_bounds__(1024) FloorsKernel(Refining work) {
  AwaitEarlierKernels();
  const int row = static_cast<int>(blockIdx.x);
  double squares = 0;
  for (int i = Lane(); i < work.input.column_count; i += kLaneCount) {
    const double value = work.input.row(row)[i];
    squares += value * value;
  }
  const float length = LengthBound(JoinLanes(squares, Plus()));

  const QueryView& view = work.queries[row];
  const Tokens allowed = {work.logits.row(row), view.mask_words, view.mask_token_count};
  Rank lowest = RankOf(-kInfinity, 0);
  allowed.ForEach([&](int token, float estimate) {
    const float low = IntervalOf(work.bounds, token, estimate, length).low;
    if (low < kInfinity) lowest = std::max(lowest, RankOf(low, 0));
  });
  Floors floors = {.logit = LogitOf(JoinThreads(lowest, Greater()))};
  if (view.query.spec.temperature > 0) {
    Rank least = RankOf(-kInfinity, 0);
    allowed.ForEach([&](int token, float estimate) {
      if (!floors.MayBeGreatest(IntervalOf(work.bounds, token, estimate, length).high)) return;
      least = std::max(least, RankOf(-NoiseOf(view.query, token), 0));
    });
    floors.noise = -LogitOf(JoinThreads(least, Greater()));
  }
  if (Thread() == 0) work.found[row] = {floors, length};
}

// A column is a token. Few get past the tests, so a thread takes a whole row of the head.
template <typename Weight>
struct RefineStep {
  __device__ bool RulesOut(int row, TokenId token, float& logit) const {
    const SamplingQuery& query = work.queries[row].query;
    const auto& [floors, length] = work.found[row];
    logit = IntervalOf(work.bounds, token, logit, length).high;
    if (floors.MayBeGreatest(logit)) return false;
    const float temperature = query.spec.temperature;
    return temperature == 0 || !floors.MayWin(logit, temperature, kNoiseBound) ||
           !floors.MayWin(logit, temperature, NoiseOf(query, token));
  }

  __device__ void operator()(int row, TokenId token) const {
    const QueryView& view = work.queries[row];
    if (token >= view.mask_token_count || (view.mask_words[token / 32] >> Lane() & 1) == 0) return;
    float& logit = work.logits.row(row)[token];
    if (row < work.estimated_row_count && RulesOut(row, token, logit)) return;

    constexpr int kChunkSize = sizeof(uint4) / sizeof(Weight);
    const float* input = work.input.row(row);
    float sum = -0.f;
    for (int begin = 0; begin < work.head.input_count; begin += kSegmentSize) {
      const int end = std::min(begin + kSegmentSize, work.head.input_count);
      float chain = 0;
#pragma unroll 32
      for (int i = begin; i < end; ++i) {
        const auto* chunk =
            reinterpret_cast<const Weight*>(work.head.Chunk(0, token, i / kChunkSize));
        chain = std::fma(input[i], Widen(chunk[i % kChunkSize]), chain);
      }
      sum += chain;
    }
    logit = sum;
  }

  Refining work;
};

}  // namespace

void Refine(Queue& queue, const Refining& work) {
  queue.Launch("Refine", FloorsKernel, GridOfRows(work.logits.Rows(0, work.estimated_row_count)),
               work);
  VisitNumberType(work.head.type, [&](auto weight) {
    ForEachElement(queue, "Refine", work.logits.row_count, work.logits.column_count,
                   RefineStep<decltype(weight)>{work});
  });
}

}  // namespace lockstep::compute::cuda
