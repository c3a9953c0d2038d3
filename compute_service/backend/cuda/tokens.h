// Passes over a row of logits in chunks of 256. A first kernel spreads the chunks over the whole
// GPU, a warp each, and leaves a summary of each. One block for the row then reads the summaries,
// and only those chunks that can still matter.

#pragma once

#include "compute_service/backend/cuda/warp.h"

namespace lockstep::compute::cuda {

// A kernel's shared memory starts with this.
struct Joining {
  Rank joined[kLaneCount];
};

constexpr int ChunkCountOf(Tensor logits) {
  return CeilDivide(logits.column_count, kChunkTokenCount);
}

inline Grid GridOfRows(Tensor logits, size_t shared_bytes = sizeof(Joining)) {
  return {logits.row_count, kLaneCount * std::min(kLaneCount, ChunkCountOf(logits)), shared_bytes};
}

inline constexpr int kBlockChunkCount = 8;

inline Grid GridOfChunks(Tensor logits) {
  return {int64_t{logits.row_count} * CeilDivide(ChunkCountOf(logits), kBlockChunkCount),
          kBlockChunkCount * kLaneCount, sizeof(Joining)};
}

// The chunk that a warp works on in GridOfChunks. It may be past the row's end.
struct OwnChunk {
  __device__ explicit OwnChunk(Tensor logits) : row(static_cast<int>(blockIdx.x)) {
    chunk = TakeDigit(row, CeilDivide(ChunkCountOf(logits), kBlockChunkCount)) * kBlockChunkCount +
            Warp();
  }

  int row;
  int chunk;
};

// A reduction over all threads of the block, which all get the result.
template <typename Join>
__device__ Rank JoinThreads(Rank value, Join join) {
  Joining& shared = *SharedMemory<Joining>();
  value = JoinLanes(value, join);
  if (Lane() == 0) shared.joined[Warp()] = value;
  __syncthreads();
  value = JoinLanes(Lane() < WarpCount() ? shared.joined[Lane()] : 0, join);
  __syncthreads();
  return value;
}

// The same reduction, over value_of(chunk) for each chunk.
template <typename Join, typename ValueOf>
__device__ Rank JoinChunks(int chunk_count, Join join, ValueOf value_of) {
  Rank value = 0;
  for (int chunk = Thread(); chunk < chunk_count; chunk += static_cast<int>(blockDim.x)) {
    value = join(value, value_of(chunk));
  }
  return JoinThreads(value, join);
}

// The allowed tokens of a row or, without a mask, all those with a finite logit.
struct Tokens {
  // Calls visit(token, logit) for the tokens of one chunk. Called by a whole warp.
  template <typename Visit>
  __device__ __forceinline__ void ForEachIn(int chunk, Visit visit) const {
    constexpr int kOwnCount = kChunkTokenCount / kLaneCount;
    const int first = chunk * kChunkTokenCount + Lane();
    float values[kOwnCount];
    uint32_t words[kOwnCount];
#pragma unroll
    for (int i = 0; i < kOwnCount; ++i) {
      const int token = std::min(first + i * kLaneCount, count - 1);
      values[i] = logits[token];
      words[i] = mask_words == nullptr ? 0 : mask_words[token / 32];
    }
#pragma unroll
    for (int i = 0; i < kOwnCount; ++i) {
      const bool counts =
          mask_words == nullptr ? std::isfinite(values[i]) : (words[i] >> Lane() & 1) != 0;
      if (counts && first + i * kLaneCount < count) visit(first + i * kLaneCount, values[i]);
    }
  }

  // Does the same for every chunk where matters(chunk) holds. Called by a whole block.
  template <typename Matters, typename Visit>
  __device__ __forceinline__ void ForEachWhere(Matters matters, Visit visit) const {
    for (int first = Warp(); first * kChunkTokenCount < count; first += kLaneCount * WarpCount()) {
      const int own = first + Lane() * WarpCount();
      uint32_t lanes = __ballot_sync(kAllLanes, own * kChunkTokenCount < count && matters(own));
      for (; lanes != 0; lanes &= lanes - 1) {
        ForEachIn(first + (__ffs(static_cast<int>(lanes)) - 1) * WarpCount(), visit);
      }
    }
  }

  const float* logits;
  const uint32_t* mask_words;
  int count;
};

}  // namespace lockstep::compute::cuda
