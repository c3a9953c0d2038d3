// Masks and samples. Nothing is sorted: each step ends in an integer sum or a maximum, which no
// order of the threads can change.
//
// One kernel finds each chunk's best token. With a temperature or logprobs, a second finds each
// chunk's mass and its best token after the noise. The last, a block for each row, chooses from
// these summaries. Only top-k, top-p and top logprobs make it read logits again, and then only of
// the chunks whose best token ranks high enough.

#include "compute_service/backend/cuda/elements.h"
#include "compute_service/backend/cuda/kernels.h"
#include "compute_service/backend/cuda/tokens.h"
#include "compute_service/numerics/noise.h"

namespace lockstep::compute::cuda {
namespace {

constexpr int kDigitCount = 256;
constexpr Rank kNotFinite = ~Rank{0};
// The noise spans less than this, so a token further behind the best cannot win.
constexpr float kNoiseSpan = 20;

struct Shared : Joining {
  int counts[kDigitCount];
  int gathered_count;
  Candidate gathered[kMaxTopLogprobCount];
  Candidate ranked[kMaxTopLogprobCount];
};

// A radix select: returns a threshold that exactly `wanted` of the ranks reach, or that all reach
// if there are fewer. All threads of the block find it together, a byte at a time. for_each(visit)
// must call visit(rank) once for each rank.
template <typename ForEach>
__device__ __forceinline__ Rank LowestOfBest(int wanted, ForEach for_each) {
  constexpr int kOwnCount = kDigitCount / kLaneCount;
  int* counts = SharedMemory<Shared>()->counts;  // By falling digit.
  Rank lowest = 0;
  for (int shift = 56;; shift -= 8) {
    for (int i = Thread(); i < kDigitCount; i += static_cast<int>(blockDim.x)) counts[i] = 0;
    __syncthreads();
    for_each([&](Rank rank) {
      const Rank digit = (rank ^ lowest) >> shift;
      if (digit < kDigitCount) atomicAdd(counts + (kDigitCount - 1 - digit), 1);
    });
    __syncthreads();
    int own_count = 0;
#pragma unroll
    for (int i = 0; i < kOwnCount; ++i) own_count += counts[Lane() * kOwnCount + i];
    const int count = SumUpToLane(own_count);
    const int lane =
        __ffs(static_cast<int>(__ballot_sync(kAllLanes, count >= wanted) | 1U << 31)) - 1;
    wanted -= __shfl_sync(kAllLanes, count - own_count, lane);
    int at = lane * kOwnCount;
    for (; at < kDigitCount - 1 && counts[at] < wanted; ++at) wanted -= counts[at];
    lowest |= static_cast<Rank>(kDigitCount - 1 - at) << shift;
    const bool is_found = counts[at] <= wanted;
    __syncthreads();
    if (is_found || shift == 0) return lowest;
  }
}

class Row {
 public:
  __device__ Row(const Sampling& work, int row)
      : view_(work.queries[row]),
        allowed_{work.logits.row(row), view_.mask_words, view_.mask_token_count},
        column_count_(work.logits.column_count),
        chunk_count_(ChunkCountOf(work.logits)),
        chunks_(work.chunks + size_t{1} * row * chunk_count_) {}

  // Called by a whole warp.
  __device__ __forceinline__ void FindBestIn(int chunk) const {
    const Rank best = BestIn(allowed_, chunk);
    const Rank base_best = has_own_base() ? BestIn(base(), chunk) : best;
    if (Lane() == 0 && chunk < chunk_count_) chunks_[chunk] = {best, base_best};
  }

  // Called by a whole block, with a chunk for each warp.
  __device__ __forceinline__ void Weigh(int chunk) const {
    if (!draws() && !spec().top_logprob_count) return;
    const Rank best = Best();
    if (best == kNotFinite || best == 0) return;
    Rank winner = 0;
    Rank mass = 0;
    Rank base_mass = 0;
    if (draws()) {
      allowed_.ForEachIn(chunk, [&](int token, float logit) {
        winner = std::max(winner, ScoreOf(token, logit, LogitOf(best)));
        mass += MassOf(logit, LogitOf(best), spec().temperature);
      });
    }
    if (spec().top_logprob_count) {
      const float maximum = BaseMaximum();
      base().ForEachIn(chunk, [&](int, float logit) { base_mass += MassOf(logit, maximum, 1); });
    }
    winner = JoinLanes(winner, Greater());
    mass = JoinLanes(mass, Plus());
    base_mass = JoinLanes(base_mass, Plus());
    if (Lane() != 0 || chunk >= chunk_count_) return;
    chunks_[chunk].winner = winner;
    chunks_[chunk].mass = mass;
    chunks_[chunk].base_mass = base_mass;
  }

  // Called by a whole block. `choice` must be zeroed.
  __device__ __forceinline__ void Choose(Choice& choice) const {
    const SamplingQuery& query = view_.query;
    const Rank best = Best();
    if (best == kNotFinite || best == 0) return;
    const bool is_close = query.margin > 0 && HasTwoWithin(query.margin, LogitOf(best));
    TokenId token = query.given ? *query.given : IdOf(best);
    if (draws()) token = Draw(LogitOf(best));
    if (Thread() == 0) {
      choice.finite = true;
      choice.is_close = is_close;
      choice.token = token;
      choice.logit = allowed_.logits[token];
    }
    if (spec().top_logprob_count) {
      const Normalizer normalizer = {BaseMaximum(), Total(&ChunkSummary::base_mass)};
      const std::span<const Candidate> ranked = RankBest(*spec().top_logprob_count);
      if (Thread() == 0) SetLogprobs(ranked, *spec().top_logprob_count, normalizer, choice);
    }
    if (Thread() != 0) return;
    if (const int place = FindAdjustment(token, query.adjustments); place >= 0) {
      choice.logit = view_.raw_logits[place];
    }
  }

 private:
  __device__ const SamplingSpec& spec() const { return view_.query.spec; }
  __device__ bool draws() const { return !view_.query.given && spec().temperature > 0; }
  __device__ bool has_own_base() const {
    return spec().top_logprob_count && view_.query.logprob_base == LogprobBase::kWholeRow;
  }
  __device__ Tokens base() const {
    return has_own_base() ? Tokens{allowed_.logits, nullptr, column_count_} : allowed_;
  }

  __device__ static Rank MassOf(float logit, float maximum, float temperature) {
    return Mass(Exp((logit - maximum) / temperature));
  }

  // The token's score with its noise, or 0 if it cannot win.
  __device__ Rank ScoreOf(int token, float logit, float maximum) const {
    const float scaled = (logit - maximum) / spec().temperature;
    if (scaled < -kNoiseSpan || Exp(scaled) < spec().min_p) return 0;
    return RankOf(scaled + Gumbel(NoiseBits(view_.query, token)), token);
  }

  __device__ __forceinline__ static Rank BestIn(const Tokens& tokens, int chunk) {
    Rank best = 0;
    tokens.ForEachIn(chunk, [&](int token, float logit) {
      best = std::max(best, std::isfinite(logit) ? RankOf(logit, token) : kNotFinite);
    });
    return JoinLanes(best, Greater());
  }

  // All threads of the block call the remaining methods together, and all get the results.
  __device__ Rank Greatest(Rank ChunkSummary::* field) const {
    return JoinChunks(chunk_count_, Greater(), [&](int chunk) { return chunks_[chunk].*field; });
  }
  __device__ int64_t Total(Rank ChunkSummary::* field) const {
    return static_cast<int64_t>(
        JoinChunks(chunk_count_, Plus(), [&](int chunk) { return chunks_[chunk].*field; }));
  }
  __device__ Rank Best() const { return Greatest(&ChunkSummary::best); }
  __device__ float BaseMaximum() const {
    return allowed_.logits[IdOf(Greatest(&ChunkSummary::base_best))];
  }

  // The allowed tokens that rank at least `lowest`.
  template <typename Visit>
  __device__ __forceinline__ void ForEachFrom(Rank lowest, Visit visit) const {
    allowed_.ForEachWhere(
        [&](int chunk) { return chunks_[chunk].best >= std::max<Rank>(lowest, 1); },
        [&](int token, float logit) {
          if (RankOf(logit, token) >= lowest) visit(token, logit);
        });
  }

  __device__ __forceinline__ bool HasTwoWithin(float margin, float maximum) const {
    const auto is_near = [&](float logit) { return maximum - logit < margin; };
    Rank near_count = 0;
    allowed_.ForEachWhere([&](int chunk) { return is_near(LogitOf(chunks_[chunk].best)); },
                          [&](int, float logit) { near_count += is_near(logit) ? 1 : 0; });
    return JoinThreads(near_count, Plus()) > 1;
  }

  __device__ __forceinline__ int64_t MassFrom(Rank lowest, float maximum) const {
    if (lowest == 0) return Total(&ChunkSummary::mass);
    Rank mass = 0;
    ForEachFrom(lowest,
                [&](int, float logit) { mass += MassOf(logit, maximum, spec().temperature); });
    return static_cast<int64_t>(JoinThreads(mass, Plus()));
  }

  // The best `wanted` tokens lie in the `wanted` chunks with the best tokens.
  __device__ __forceinline__ Rank LowestOfBestTokens(int wanted) const {
    const Rank floor = LowestOfBest(wanted, [&](auto visit) {
      for (int chunk = Thread(); chunk < chunk_count_; chunk += static_cast<int>(blockDim.x)) {
        if (chunks_[chunk].best != 0) visit(chunks_[chunk].best);
      }
    });
    return std::max(floor, LowestOfBest(wanted, [&](auto visit) {
                      ForEachFrom(floor,
                                  [&](int token, float logit) { visit(RankOf(logit, token)); });
                    }));
  }

  __device__ __forceinline__ TokenId DrawFrom(Rank lowest, float maximum) const {
    if (lowest == 0) return IdOf(Greatest(&ChunkSummary::winner));
    Rank winner = 0;
    ForEachFrom(lowest, [&](int token, float logit) {
      winner = std::max(winner, ScoreOf(token, logit, maximum));
    });
    return IdOf(JoinThreads(winner, Greater()));
  }

  // Top-k and top-p each keep a prefix of the ranking. So if top-p would have dropped the winner,
  // it also drops all tokens ranked below it, and the draw is repeated over the tokens above it. If
  // top-p keeps the winner, that is also the winner among the kept tokens.
  __device__ __forceinline__ TokenId Draw(float maximum) const {
    const int top_k = spec().top_k;
    const float top_p = spec().top_p;
    Rank lowest = top_k > 0 && top_k < allowed_.count ? LowestOfBestTokens(top_k) : 0;
    const int64_t mass_limit = top_p < 1 ? TopPLimit(top_p, MassFrom(lowest, maximum)) : 0;
    while (true) {
      const TokenId winner = DrawFrom(lowest, maximum);
      if (top_p >= 1) return winner;
      lowest = RankOf(allowed_.logits[winner], winner) + 1;
      if (MassFrom(lowest, maximum) < mass_limit) return winner;
    }
  }

  // Returns the `wanted` best tokens in order, in shared memory.
  __device__ __forceinline__ std::span<const Candidate> RankBest(int wanted) const {
    if (wanted == 0) return {};
    Shared& shared = *SharedMemory<Shared>();
    if (Thread() == 0) shared.gathered_count = 0;
    ForEachFrom(LowestOfBestTokens(wanted), [&](int token, float logit) {
      shared.gathered[atomicAdd(&shared.gathered_count, 1)] = {logit, token};
    });
    __syncthreads();
    for (int own = Thread(); own < shared.gathered_count; own += static_cast<int>(blockDim.x)) {
      int place = 0;
      for (int i = 0; i < shared.gathered_count; ++i) {
        if (RanksAbove(shared.gathered[i], shared.gathered[own])) ++place;
      }
      shared.ranked[place] = shared.gathered[own];
    }
    __syncthreads();
    return {shared.ranked, static_cast<size_t>(shared.gathered_count)};
  }

  const QueryView& view_;
  const Tokens allowed_;
  const int column_count_;
  const int chunk_count_;
  ChunkSummary* const chunks_;
};

// A column is one of the row's adjustments.
struct AdjustStep {
  __device__ void operator()(int row, int column) const {
    const QueryView& view = queries[row];
    if (column >= std::ssize(view.query.adjustments)) return;
    const Adjustment& adjustment = view.query.adjustments[column];
    float& logit = logits.row(row)[adjustment.token];
    view.raw_logits[column] = logit;
    logit = adjustment.Of(logit);
  }

  Tensor logits;
  const QueryView* queries;
};

__global__ void FindBestKernel(Sampling work) {
  AwaitEarlierKernels();
  const OwnChunk own(work.logits);
  Row(work, own.row).FindBestIn(own.chunk);
}

__global__ void WeighKernel(Sampling work) {
  AwaitEarlierKernels();
  const OwnChunk own(work.logits);
  Row(work, own.row).Weigh(own.chunk);
}

__global__ void __launch_bounds__(1024) ChooseKernel(Sampling work) {
  AwaitEarlierKernels();
  const int row = static_cast<int>(blockIdx.x);
  Choice& choice = work.choices[row];
  auto* words = reinterpret_cast<uint32_t*>(&choice);
  for (size_t i = Thread(); i < sizeof choice / sizeof *words; i += blockDim.x) words[i] = 0;
  Row(work, row).Choose(choice);
}

}  // namespace

void Adjust(Queue& queue, Tensor logits, const QueryView* queries, int max_adjustment_count) {
  ForEachElement(queue, "Adjust", logits.row_count, max_adjustment_count,
                 AdjustStep{logits, queries});
}

void Sample(Queue& queue, const Sampling& work) {
  queue.Launch("Sample", FindBestKernel, GridOfChunks(work.logits), work);
  if (work.needs_masses) queue.Launch("Sample", WeighKernel, GridOfChunks(work.logits), work);
  queue.Launch("Sample", ChooseKernel, GridOfRows(work.logits, sizeof(Shared)), work);
}

}  // namespace lockstep::compute::cuda
