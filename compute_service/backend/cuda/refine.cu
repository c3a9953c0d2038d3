// The certified and the sparse LM head (model/head.h) on the GPU. It computes exactly the logits
// that a row needs: those of the tokens that its mask allows and that its estimates, if it has any,
// do not rule out.

#include "compute_service/backend/cuda/decode.h"
#include "compute_service/backend/cuda/outputs.h"
#include "compute_service/backend/cuda/tokens.h"
#include "compute_service/numerics/estimates.h"

namespace lockstep::compute::cuda {
namespace {

__device__ Interval IntervalOf(const ErrorBounds& bounds, TokenId token, float estimate,
                               float input_length) {
  if (bounds.scales != nullptr) estimate *= bounds.scales[token];
  return {estimate, bounds.radii[token], input_length, bounds.logit_cap};
}

__device__ float NoiseOf(const SamplingQuery& query, TokenId token) {
  return Gumbel(NoiseBits(query, token));
}

__device__ Tokens AllowedIn(const Refining& work, int row) {
  const QueryView& view = work.queries[row];
  return {work.logits.row(row), view.mask_words, view.mask_token_count};
}

__device__ ChunkBounds* ChunksOf(const Refining& work, int row) {
  return work.chunks + size_t{1} * row * ChunkCountOf(work.logits);
}

// A warp for each chunk of the rows that have estimates.
__global__ void BoundChunksKernel(Refining work) {
  AwaitEarlierKernels();
  const OwnChunk own(work.logits);
  if (own.chunk >= ChunkCountOf(work.logits)) return;
  double squares = 0;
#pragma unroll 16
  for (int i = Lane(); i < work.input.column_count; i += kLaneCount) {
    const double value = work.input.row(own.row)[i];
    squares += value * value;
  }
  ChunkBounds chunk = {-kInfinity, -kInfinity, LengthBound(JoinLanes(squares, Plus()))};
  AllowedIn(work, own.row).ForEachIn(own.chunk, [&](int token, float estimate) {
    const Interval interval = IntervalOf(work.bounds, token, estimate, chunk.input_length);
    if (interval.low < kInfinity) chunk.low = std::max(chunk.low, interval.low);
    chunk.high = std::isnan(interval.high) ? kInfinity : std::max(chunk.high, interval.high);
  });
  chunk.low = JoinLanes(chunk.low, Greater());
  chunk.high = JoinLanes(chunk.high, Greater());
  if (Lane() == 0) ChunksOf(work, own.row)[own.chunk] = chunk;
}

// A block for each of those rows.
__global__ void __launch_bounds__(1024) FloorsKernel(Refining work) {
  AwaitEarlierKernels();
  const int row = static_cast<int>(blockIdx.x);
  const SamplingQuery& query = work.queries[row].query;
  const ChunkBounds* chunks = ChunksOf(work, row);
  const auto low_of = [&](int chunk) { return RankOf(chunks[chunk].low, 0); };
  Floors floors = {.logit = LogitOf(JoinChunks(ChunkCountOf(work.logits), Greater(), low_of))};
  if (query.spec.temperature > 0) {
    Rank least = RankOf(-kInfinity, 0);
    AllowedIn(work, row).ForEachWhere(
        [&](int chunk) { return floors.MayBeGreatest(chunks[chunk].high); },
        [&](int token, float estimate) {
          const float high = IntervalOf(work.bounds, token, estimate, chunks->input_length).high;
          if (floors.MayBeGreatest(high))
            least = std::max(least, RankOf(-NoiseOf(query, token), 0));
        });
    floors.noise = -LogitOf(JoinThreads(least, Greater()));
  }
  if (Thread() == 0) work.floors[row] = floors;
}

// Whether a token's logit must be computed. If an estimate rules it out, it gets its upper bound.
__device__ bool IsLive(const Refining& work, int row, TokenId token) {
  const QueryView& view = work.queries[row];
  if (token >= view.mask_token_count || (view.mask_words[token / 32] >> token % 32 & 1) == 0) {
    return false;
  }
  if (row >= work.estimated_row_count) return true;
  const Floors floors = work.floors[row];
  float& logit = work.logits.row(row)[token];
  logit = IntervalOf(work.bounds, token, logit, ChunksOf(work, row)->input_length).high;
  if (floors.MayBeGreatest(logit)) return true;
  const float temperature = view.query.spec.temperature;
  return temperature != 0 && floors.MayWin(logit, temperature, kNoiseBound) &&
         floors.MayWin(logit, temperature, NoiseOf(view.query, token));
}

template <NumberType kType>
__device__ __forceinline__ float ChainOf(const Refining& work, int row, TokenId token,
                                         int segment) {
  constexpr int kChunkSize = PackedMatrix::ChunkSize(kType);
  constexpr int kLoadCount = 8;
  const PackedMatrix& head = work.head;
  const float* input = work.input.row(row);
  const int end = std::min((segment + 1) * kSegmentSize, head.input_count);
  float chain = 0;
  for (int begin = segment * kSegmentSize; begin < end; begin += kLoadCount * kChunkSize) {
    uint4 chunks[kLoadCount];
#pragma unroll
    for (int i = 0; i < kLoadCount; ++i) {
      chunks[i] =
          LoadOnce(head.Chunk(0, token, std::min(begin / kChunkSize + i, head.chunk_count - 1)));
    }
#pragma unroll
    for (int i = 0; i < kLoadCount; ++i) {
      float weights[kChunkSize];
      WidenChunk<kType>(chunks[i], weights);
#pragma unroll
      for (int j = 0; j < kChunkSize; ++j) {
        const int column = begin + i * kChunkSize + j;
        if (column < end) chain = std::fma(input[column], weights[j], chain);
      }
    }
  }
  return chain;
}

constexpr int kMaxWarpCount = 16;

struct Shared {
  uint32_t live_words[kMaxWarpCount];
  float chains[kMaxWarpCount][kLaneCount];
};

// The live token that has `index` others before it in the block.
__device__ int LiveToken(const uint32_t* words, int index) {
  int word = 0;
  for (; index >= __popc(words[word]); ++word) index -= __popc(words[word]);
  uint32_t bits = words[word];
  for (; index > 0; --index) bits &= bits - 1;
  return word * kLaneCount + __ffs(static_cast<int>(bits)) - 1;
}

// Each thread tests one token. The few that are live are then computed 32 at a time: a lane takes a
// token, and a warp a segment.
template <NumberType kType>
__global__ void __launch_bounds__(kMaxWarpCount* kLaneCount, 2) RefineKernel(Refining work) {
  AwaitEarlierKernels();
  const int size = static_cast<int>(blockDim.x);
  int row = static_cast<int>(blockIdx.x);
  const int first_token = TakeDigit(row, CeilDivide(work.logits.column_count, size)) * size;
  Shared& shared = *SharedMemory<Shared>();
  const uint32_t word = __ballot_sync(kAllLanes, IsLive(work, row, first_token + Thread()));
  if (Lane() == 0) shared.live_words[Warp()] = word;
  __syncthreads();
  const int live_count =
      JoinLanes(Lane() < WarpCount() ? __popc(shared.live_words[Lane()]) : 0, Plus());
  for (int first = 0; first < live_count; first += kLaneCount) {
    const TokenId token =
        first_token + LiveToken(shared.live_words, std::min(first + Lane(), live_count - 1));
    float sum = kNothing;
    for (int segment = 0; segment < work.head.segment_count; segment += WarpCount()) {
      const int count = std::min(WarpCount(), work.head.segment_count - segment);
      if (Warp() < count) {
        shared.chains[Warp()][Lane()] = ChainOf<kType>(work, row, token, segment + Warp());
      }
      __syncthreads();
      for (int warp = 0; warp < count; ++warp) sum += shared.chains[warp][Lane()];
      __syncthreads();
    }
    if (work.bounds.logit_cap != 0) sum = CapLogit(sum, work.bounds.logit_cap);
    if (Warp() == 0 && first + Lane() < live_count) work.logits.row(row)[token] = sum;
  }
}

}  // namespace

void Refine(Queue& queue, const Refining& work) {
  const Tensor estimated = work.logits.Rows(0, work.estimated_row_count);
  queue.Launch("Refine", BoundChunksKernel, GridOfChunks(estimated), work);
  queue.Launch("Refine", FloorsKernel, GridOfRows(estimated), work);
  const int thread_count = kLaneCount * std::clamp(work.head.segment_count, 4, kMaxWarpCount);
  const int64_t block_count =
      int64_t{work.logits.row_count} * CeilDivide(work.logits.column_count, thread_count);
  VisitWeightType(work.head.type, [&](auto type) {
    if constexpr (type != NumberType::kMxfp4) {
      queue.Launch("Refine", RefineKernel<decltype(type)::value>,
                   {block_count, thread_count, sizeof(Shared)}, work);
    }
  });
}

}  // namespace lockstep::compute::cuda
