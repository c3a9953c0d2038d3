// Masks and samples, a block for each row of logits. Nothing is sorted: each step is a pass over
// the row that ends in an integer sum or a maximum, which no order of the threads can change.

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

struct Sampling {
  Tensor logits;
  const QueryView* queries;
  Choice* choices;
};

struct Shared : Joining {
  int counts[kDigitCount];
  int gathered_count;
  Candidate gathered[kMaxTopLogprobCount];
  Candidate ranked[kMaxTopLogprobCount];
};

// All threads of the block call each function, and all get its result.
struct Ranking : Tokens {
  __device__ Rank Best() const {
    Rank best = 0;
    ForEach([&](int token, float logit) {
      best = std::max(best, std::isfinite(logit) ? RankOf(logit, token) : kNotFinite);
    });
    return JoinThreads(best, Greater());
  }

  __device__ bool HasTwoWithin(float margin, float maximum) const {
    Rank near_count = 0;
    ForEach([&](int, float logit) { near_count += maximum - logit < margin ? 1 : 0; });
    return JoinThreads(near_count, Plus()) > 1;
  }

  __device__ int64_t MassFrom(Rank lowest, float maximum, float temperature) const {
    Rank mass = 0;
    ForEach([&](int token, float logit) {
      if (RankOf(logit, token) >= lowest) mass += Mass(Exp((logit - maximum) / temperature));
    });
    return static_cast<int64_t>(JoinThreads(mass, Plus()));
  }

  // A rank that just `wanted` tokens reach, or all if they are fewer. It is found a byte at a time.
  __device__ Rank LowestOfBest(int wanted) const {
    int* counts = SharedMemory<Shared>()->counts;
    Rank lowest = 0;
    for (int shift = 56;; shift -= 8) {
      for (int i = Thread(); i < kDigitCount; i += static_cast<int>(blockDim.x)) counts[i] = 0;
      __syncthreads();
      ForEach([&](int token, float logit) {
        const Rank digit = (RankOf(logit, token) ^ lowest) >> shift;
        if (digit < kDigitCount) atomicAdd(counts + digit, 1);
      });
      __syncthreads();
      int digit = kDigitCount - 1;
      for (; digit > 0 && counts[digit] < wanted; --digit) wanted -= counts[digit];
      lowest |= static_cast<Rank>(digit) << shift;
      const bool is_found = counts[digit] <= wanted;
      __syncthreads();
      if (is_found || shift == 0) return lowest;
    }
  }

  __device__ TokenId DrawFrom(Rank lowest, float maximum, const SamplingQuery& query) const {
    const SamplingSpec& spec = query.spec;
    Rank winner = 0;
    ForEach([&](int token, float logit) {
      const float scaled = (logit - maximum) / spec.temperature;
      if (scaled < -kNoiseSpan || RankOf(logit, token) < lowest || Exp(scaled) < spec.min_p) return;
      winner = std::max(winner, RankOf(scaled + Gumbel(NoiseBits(query, token)), token));
    });
    return IdOf(JoinThreads(winner, Greater()));
  }

  // Top-k and top-p each keep a first part of the ranking. So a winner that top-p would have
  // dropped only moves the cut above itself, and one that it keeps is the winner among those kept.
  __device__ TokenId Draw(float maximum, const SamplingQuery& query) const {
    const SamplingSpec& spec = query.spec;
    Rank lowest = spec.top_k > 0 && spec.top_k < count ? LowestOfBest(spec.top_k) : 0;
    const int64_t mass_limit =
        spec.top_p < 1 ? TopPLimit(spec.top_p, MassFrom(lowest, maximum, spec.temperature)) : 0;
    while (true) {
      const TokenId winner = DrawFrom(lowest, maximum, query);
      if (spec.top_p >= 1) return winner;
      lowest = RankOf(logits[winner], winner) + 1;
      if (MassFrom(lowest, maximum, spec.temperature) < mass_limit) return winner;
    }
  }

  // In shared memory.
  __device__ std::span<const Candidate> RankBest(int wanted) const {
    if (wanted == 0) return {};
    Shared& shared = *SharedMemory<Shared>();
    if (Thread() == 0) shared.gathered_count = 0;
    const Rank lowest = LowestOfBest(wanted);
    ForEach([&](int token, float logit) {
      if (RankOf(logit, token) < lowest) return;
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

__global__ void __launch_bounds__(1024) SampleKernel(Sampling sampling) {
  AwaitEarlierKernels();
  const int row = static_cast<int>(blockIdx.x);
  const QueryView& view = sampling.queries[row];
  const SamplingQuery& query = view.query;
  const float* logits = sampling.logits.row(row);
  const Ranking allowed = {{logits, view.mask_words, view.mask_token_count}};
  Choice& choice = sampling.choices[row];
  if (Thread() == 0) {
    auto* words = reinterpret_cast<uint32_t*>(&choice);
    for (size_t i = 0; i < sizeof choice / sizeof *words; ++i) words[i] = 0;
  }
  const Rank best = allowed.Best();
  if (best == kNotFinite || best == 0) return;

  const float maximum = logits[IdOf(best)];
  if (query.margin > 0 && allowed.HasTwoWithin(query.margin, maximum) && Thread() == 0) {
    choice.is_close = true;
  }
  TokenId token = query.given ? *query.given : IdOf(best);
  if (!query.given && query.spec.temperature > 0) token = allowed.Draw(maximum, query);
  if (Thread() == 0) {
    choice.finite = true;
    choice.token = token;
    choice.logit = logits[token];
  }
  if (query.spec.top_logprob_count) {
    const bool is_whole = query.logprob_base == LogprobBase::kWholeRow;
    const Ranking base =
        is_whole ? Ranking{{logits, nullptr, sampling.logits.column_count}} : allowed;
    const float base_maximum = is_whole ? logits[IdOf(base.Best())] : maximum;
    const Normalizer normalizer = {base_maximum, base.MassFrom(0, base_maximum, 1)};
    const std::span<const Candidate> ranked = allowed.RankBest(*query.spec.top_logprob_count);
    if (Thread() == 0) SetLogprobs(ranked, *query.spec.top_logprob_count, normalizer, choice);
  }
  if (Thread() != 0) return;
  if (const int place = PlaceOf(choice.token, query.adjustments); place >= 0) {
    choice.logit = view.raw_logits[place];
  }
}

}  // namespace

void Adjust(Queue& queue, Tensor logits, const QueryView* queries, int max_adjustment_count) {
  ForEachElement(queue, "Adjust", logits.row_count, max_adjustment_count,
                 AdjustStep{logits, queries});
}

void Sample(Queue& queue, Tensor logits, const QueryView* queries, Choice* choices) {
  queue.Launch("Sample", SampleKernel, GridOfRows(logits, sizeof(Shared)),
               {logits, queries, choices});
}

}  // namespace lockstep::compute::cuda
