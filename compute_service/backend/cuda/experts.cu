// Chooses each token's experts, sorts the choices by expert, and mixes the outputs again.

#include "compute_service/backend/cuda/elements.h"
#include "compute_service/backend/cuda/fp32_sums.h"
#include "compute_service/backend/cuda/fragment_sums.h"
#include "compute_service/backend/cuda/norm.h"

namespace lockstep::compute::cuda {
namespace {

struct Routing {
  Tensor logits;
  Routes routes;
  int* ticket;  // Counts the blocks that have routed their tokens.
};

// A NaN comes last. By its bits it could take the greatest rank, which the search starts below.
__device__ Rank RankOfExpert(const RoutingSpec& spec, const float* logits, int expert) {
  const float score = spec.ScoreOf(logits[expert], expert);
  return RankOf(std::isnan(score) ? -kInfinity : score, expert);
}

// The rank of the last expert that is chosen.
__device__ Rank LowestChosen(const RoutingSpec& spec, const float* logits) {
  Rank lowest = ~Rank{0};
  for (int choice = 0; choice < spec.chosen_count; ++choice) {
    Rank best = 0;
    for (int expert = Lane(); expert < spec.expert_count; expert += kLaneCount) {
      if (const Rank rank = RankOfExpert(spec, logits, expert); rank < lowest) {
        best = std::max(best, rank);
      }
    }
    lowest = JoinLanes(best, Greater());
  }
  return lowest;
}

// As Route in numerics/, by a warp. The rows hold the experts' ids until SortChoices.
__device__ __forceinline__ void RouteToken(const Routing& routing, int token) {
  const RoutingSpec& spec = routing.routes.spec;
  const float* logits = routing.logits.row(token);
  int* experts = routing.routes.rows + token * spec.chosen_count;
  float* weights = routing.routes.weights + token * spec.chosen_count;
  const auto greater_or_nan = [](float a, float b) { return std::isnan(b) ? b : std::max(a, b); };
  float maximum = -kInfinity;
  for (int expert = Lane(); expert < spec.expert_count; expert += kLaneCount) {
    maximum = greater_or_nan(maximum, logits[expert]);
  }
  maximum = JoinLanes(maximum, greater_or_nan);
  const Rank lowest = LowestChosen(spec, logits);
  const auto is_chosen = [&](int expert) {
    return expert < spec.expert_count && RankOfExpert(spec, logits, expert) >= lowest;
  };

  float total = 0;
  for (int expert = Lane(); expert - Lane() < spec.expert_count; expert += kLaneCount) {
    const bool is_summed = spec.weighting == RoutingSpec::Weighting::kSoftmaxOfAll
                               ? expert < spec.expert_count
                               : is_chosen(expert);
    const float mass = is_summed ? spec.MassOf(logits[expert], maximum) : 0;
    for (uint32_t lanes = __ballot_sync(kAllLanes, is_summed); lanes != 0; lanes &= lanes - 1) {
      total += __shfl_sync(kAllLanes, mass, __ffs(static_cast<int>(lanes)) - 1);
    }
  }
  int earlier_count = 0;
  for (int expert = Lane(); expert - Lane() < spec.expert_count; expert += kLaneCount) {
    const uint32_t lanes = __ballot_sync(kAllLanes, is_chosen(expert));
    if (is_chosen(expert)) {
      const int choice = earlier_count + __popc(lanes & ((1U << Lane()) - 1));
      experts[choice] = expert;
      weights[choice] = spec.WeightOf(spec.MassOf(logits[expert], maximum), total, expert);
    }
    earlier_count += __popc(lanes);
  }
}

size_t SortSharedBytes(const RoutingSpec& spec) { return sizeof(int) * (1 + spec.expert_count); }

// Every block calls this after routing its tokens, and the last block to arrive assigns each choice
// its row. An expert's rows may be in any order, which changes no result.
__device__ __forceinline__ void SortChoices(const Routing& routing) {
  const Routes& routes = routing.routes;
  const int expert_count = routes.spec.expert_count;
  const int choice_count = routing.logits.row_count * routes.spec.chosen_count;
  const int stride = static_cast<int>(blockDim.x);
  int* is_last = SharedMemory<int>();
  int* counts = is_last + 1;  // [expert]; later, each one's next row.
  for (int expert = Thread(); expert < expert_count; expert += stride) counts[expert] = 0;
  if (gridDim.x > 1) __threadfence();
  __syncthreads();
  if (gridDim.x > 1) {
    if (Thread() == 0) {
      *is_last = atomicAdd(routing.ticket, 1) == static_cast<int>(gridDim.x) - 1;
      if (*is_last != 0) *routing.ticket = 0;
      __threadfence();
    }
    __syncthreads();
    if (*is_last != 1) return;
  }
  for (int i = Thread(); i < choice_count; i += stride) {
    atomicAdd(counts + __ldcg(routes.rows + i), 1);
  }
  __syncthreads();
  if (Warp() == 0) {
    int row_count = 0;
    for (int expert = Lane(); expert - Lane() <= expert_count; expert += kLaneCount) {
      const int count = expert < expert_count ? counts[expert] : 0;
      const int end = row_count + SumUpToLane(count);
      if (expert < expert_count) counts[expert] = end - count;
      if (expert <= expert_count) routes.first_rows[expert] = end - count;
      row_count = __shfl_sync(kAllLanes, end, kLaneCount - 1);
    }
  }
  __syncthreads();
  for (int i = Thread(); i < choice_count; i += stride) {
    const int row = atomicAdd(counts + __ldcg(routes.rows + i), 1);
    routes.rows[i] = row;
    routes.tokens[row] = i / routes.spec.chosen_count;
  }
}

// A warp for each token.
__global__ void __launch_bounds__(512, 1) RouteKernel(Routing routing) {
  AwaitEarlierKernels();
  const int token = static_cast<int>(blockIdx.x) * WarpCount() + Warp();
  if (token < routing.logits.row_count) RouteToken(routing, token);
  SortChoices(routing);
}

struct NormAndRouting {
  Tensor input;
  NormWeights norm;
  Product router;
  Routing routing;
};

// A block for each token.
template <typename Sums>
__global__ void __launch_bounds__(Sums::kMaxWarpCount* kLaneCount, 1)
    NormAndRouteKernel(NormAndRouting work) {
  const PackedMatrix& matrix = work.router.matrix;
  const int token = static_cast<int>(blockIdx.x);
  PrefetchNorm(work.norm);
  for (int panel = token; panel < matrix.panel_count; panel += static_cast<int>(gridDim.x)) {
    PrefetchPanel(matrix, 0, panel, static_cast<int>(matrix.panel_stride));
  }
  AwaitEarlierKernels();
  Normalize(work.input.row(token), work.norm, work.router.precision, work.router.input.row(token));
  for (int panel = 0; panel <= matrix.panel_count; ++panel) {
    __syncthreads();
    if (panel < matrix.panel_count) MultiplyPanel<Sums>(work.router, {0, token, 1}, panel);
  }
  if (Warp() == 0) RouteToken(work.routing, token);
  SortChoices(work.routing);
}

template <typename Sums>
void Launch(Queue& queue, const NormAndRouting& work) {
  const int warp_count = SegmentWarpCount<Sums>(work.router.matrix);
  const size_t shared_bytes =
      std::max({NormSharedBytes(work.norm.size), SegmentSharedBytes<Sums>(warp_count),
                SortSharedBytes(work.routing.routes.spec)});
  queue.Launch("NormAndRoute", NormAndRouteKernel<Sums>,
               {work.input.row_count, warp_count * kLaneCount, shared_bytes}, work);
}

struct MixStep {
  __device__ void operator()(int token, int column) const {
    const int count = routes.spec.chosen_count;
    float chain = 0;
#pragma unroll 4
    for (int choice = token * count; choice < (token + 1) * count; ++choice) {
      chain = std::fma(routes.weights[choice], outputs.row(routes.rows[choice])[column], chain);
    }
    float& value = sums.row(token)[column];
    value = RoundTo(precision, write == Write::kAdd ? chain + value : chain);
  }

  Tensor outputs;
  Routes routes;
  Write write;
  Tensor sums;
  Precision precision;
};

}  // namespace

void Route(Queue& queue, Tensor logits, const Routes& routes, int* ticket) {
  const int warp_count = std::clamp(logits.row_count, 1, 16);
  queue.Launch("Route", RouteKernel,
               {CeilDivide(logits.row_count, warp_count), warp_count * kLaneCount,
                SortSharedBytes(routes.spec)},
               {logits, routes, ticket});
}

void NormAndRoute(Queue& queue, Tensor input, const NormWeights& norm, const Product& router,
                  const Routes& routes, int* ticket) {
  const NormAndRouting work = {input, norm, router, {router.output, routes, ticket}};
  if (router.matrix.layout == Layout::kLanes) {
    return Launch<Fp32Sums<NumberType::kBf16, 1>>(queue, work);
  }
  Launch<FragmentSums<Bf16Format, 1, Narrowing::kInWarp, 1>>(queue, work);
}

void Mix(Context context, Tensor outputs, const Routes& routes, Write write, Tensor sums) {
  ForEachElement(context.queue, "Mix", sums.row_count, sums.column_count,
                 MixStep{outputs, routes, write, sums, context.precision});
}

}  // namespace lockstep::compute::cuda
