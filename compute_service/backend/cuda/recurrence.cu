// The recurrent layers of numerics/recurrence.h.
//
// In the delta rule, a block of threads takes 32 columns of one head's state through one run. The
// state stays in registers: four neighbouring lanes share a column, each with one segment of its
// keys. For a few tokens at a time, each warp first prepares whole tokens in shared memory, and
// then all threads go through them in order.

#include "compute_service/backend/cuda/elements.h"

namespace lockstep::compute::cuda {
namespace {

constexpr int kKeySegmentCount = kMaxDeltaHeadSize / kDeltaSegmentSize;
constexpr int kDeltaTileWidth = kLaneCount;
constexpr int kPreparedTokenCount = 16;
static_assert(kDeltaSegmentSize == kLaneCount);

// A graph must serve every batch of its shape, and such a batch may have a run for each row.
int RunBound(const BatchView& batch) {
  return batch.has_whole_runs ? batch.run_count : batch.row_count;
}

__device__ RecurrentRun ViewOf(const Recurrence& work, const RunView& run) {
  return {work.weights.spec, run.states, work.slots, work.inputs.Rows(run.first_row, run.row_count),
          run.first_position};
}

struct PreparedToken {
  // Each segment is padded, so that the segments' reads fall into different banks.
  using Segments = float4[kKeySegmentCount][kDeltaSegmentSize / 4 + 1];

  Segments query;
  Segments key;
  float values[kDeltaTileWidth];
  float alpha;
  float beta;
};

class DeltaTile {
 public:
  __device__ DeltaTile(const Recurrence& work, const RunView& view, int head, int first_column)
      : work_(work),
        spec_(work.weights.spec),
        run_(ViewOf(work, view)),
        output_(work.output.Rows(view.first_row, view.row_count)),
        head_(head),
        first_column_(first_column) {}

  __device__ __forceinline__ void Run() {
    const RunStates& states = run_.states;
    int position = states.start.position;
    if (position > 0) VisitState(states.start.slot, [](float& own, float stored) { own = stored; });
    for (int i = 0; i <= states.save_count; ++i) {
      const int end = i < states.save_count ? states.saves[i].position : run_.end_position();
      for (; position < end; position = std::min(end, position + kPreparedTokenCount)) {
        const int count = std::min(end - position, +kPreparedTokenCount);
        __syncthreads();
        for (int t = Warp(); t < count; t += WarpCount()) Prepare(position + t, tokens()[t]);
        __syncthreads();
        for (int t = 0; t < count; ++t) Step(position + t, tokens()[t]);
      }
      if (i < states.save_count) {
        VisitState(states.saves[i].slot, [](float own, float& stored) { stored = own; });
      }
    }
  }

 private:
  __device__ static PreparedToken* tokens() { return SharedMemory<PreparedToken>(); }
  __device__ static int Segment() { return Thread() % kKeySegmentCount; }
  __device__ static int Column() { return Thread() / kKeySegmentCount; }

  // A stored state is [key, padded value].
  template <typename Visit>
  __device__ __forceinline__ void VisitState(int slot, Visit visit) {
    const int first_key = Segment() * kDeltaSegmentSize;
    const int stride = StateSlots::PaddedValueSize(spec_);
    float* stored = run_.StateOf(slot, head_) + first_column_ + Column();
#pragma unroll
    for (int i = 0; i < kDeltaSegmentSize; ++i) {
      if (first_key + i < spec_.key_size) visit(state_[i], stored[(first_key + i) * stride]);
    }
  }

  // Past the head's last key it writes -0. Its product with the state's +0 there changes no sum.
  __device__ void PrepareUnitVector(int position, int first_channel, float scale,
                                    PreparedToken::Segments& segments) const {
    float values[kKeySegmentCount];
    float squares = 0;
#pragma unroll
    for (int segment = 0; segment < kKeySegmentCount; ++segment) {
      const int i = segment * kDeltaSegmentSize + Lane();
      values[segment] = i < spec_.key_size
                            ? Silu(work_.weights.Convolve(run_, position, first_channel + i))
                            : -0.f;
      squares = std::fma(values[segment], values[segment], squares);
    }
    const float factor = InverseLength(JoinLanes(squares, Plus()));
#pragma unroll
    for (int segment = 0; segment < kKeySegmentCount; ++segment) {
      reinterpret_cast<float*>(segments[segment])[Lane()] = values[segment] * factor * scale;
    }
  }

  __device__ void Prepare(int position, PreparedToken& token) const {
    PrepareUnitVector(position, spec_.QueryChannel(head_), QueryScale(spec_.key_size), token.query);
    PrepareUnitVector(position, spec_.KeyChannel(head_), 1, token.key);
    const int column = first_column_ + Lane();
    token.values[Lane()] =
        column < spec_.value_size
            ? Silu(work_.weights.Convolve(run_, position, spec_.ValueChannel(head_) + column))
            : 0;
    if (Lane() != 0) return;
    token.alpha = work_.weights.Alpha(run_(position), head_);
    token.beta = RecurrentWeights::Beta(run_(position), head_);
  }

  // A sum that starts at +0 is never -0, so the +0 of a segment without keys changes nothing.
  __device__ __forceinline__ float SumOverKeys(const PreparedToken::Segments& factors) const {
    float chain = 0;
#pragma unroll
    for (int i = 0; i < kDeltaSegmentSize; i += 4) {
      const float4 four = factors[Segment()][i / 4];
      chain = std::fma(state_[i], four.x, chain);
      chain = std::fma(state_[i + 1], four.y, chain);
      chain = std::fma(state_[i + 2], four.z, chain);
      chain = std::fma(state_[i + 3], four.w, chain);
    }
    float sum = 0;
#pragma unroll
    for (int segment = 0; segment < kKeySegmentCount; ++segment) {
      sum += __shfl_sync(kAllLanes, chain, Lane() - Segment() + segment);
    }
    return sum;
  }

  __device__ __forceinline__ void Step(int position, const PreparedToken& token) {
    const float alpha = token.alpha;
    const float update = token.beta * (token.values[Column()] - alpha * SumOverKeys(token.key));
#pragma unroll
    for (int i = 0; i < kDeltaSegmentSize; i += 4) {
      const float4 key = token.key[Segment()][i / 4];
      state_[i] = std::fma(key.x, update, alpha * state_[i]);
      state_[i + 1] = std::fma(key.y, update, alpha * state_[i + 1]);
      state_[i + 2] = std::fma(key.z, update, alpha * state_[i + 2]);
      state_[i + 3] = std::fma(key.w, update, alpha * state_[i + 3]);
    }
    if (position < run_.first_position) return;
    const float value = SumOverKeys(token.query);
    if (const int column = first_column_ + Column(); Segment() == 0 && column < spec_.value_size) {
      output_.row(position - run_.first_position)[head_ * spec_.value_size + column] =
          RoundTo(work_.precision, value);
    }
  }

  const Recurrence& work_;
  const RecurrentSpec& spec_;
  const RecurrentRun run_;
  const Tensor output_;
  const int head_;
  const int first_column_;
  float state_[kDeltaSegmentSize] = {};
};

__global__ void __launch_bounds__(kDeltaTileWidth* kKeySegmentCount, 2)
    DeltaRuleKernel(Recurrence work) {
  AwaitEarlierKernels();
  const RecurrentSpec& spec = work.weights.spec;
  int index = static_cast<int>(blockIdx.x);
  const int first_column =
      TakeDigit(index, CeilDivide(spec.value_size, kDeltaTileWidth)) * kDeltaTileWidth;
  const int head = TakeDigit(index, spec.value_head_count);
  const RunView& run = work.batch.runs[index];
  if (run.row_count > 0) DeltaTile(work, run, head, first_column).Run();
}

struct ConvolveStep {
  __device__ void operator()(int row, int channel) const {
    const RowView& own = work.batch.rows[row];
    const RecurrentRun run = ViewOf(work, work.batch.runs[own.run]);
    work.output.row(row)[channel] =
        RoundTo(work.precision, work.weights.Convolve(run, own.position, channel));
  }

  Recurrence work;
};

struct KeepInputsStep {
  __device__ void operator()(int run, int column) const {
    ViewOf(work, work.batch.runs[run]).KeepInputs([&](const float* from, float* to) {
      to[column] = from[column];
    });
  }

  Recurrence work;
};

}  // namespace

void Recur(Queue& queue, const Recurrence& work) {
  const RecurrentSpec& spec = work.weights.spec;
  const int run_count = RunBound(work.batch);
  if (spec.is_delta()) {
    const int tile_count = spec.value_head_count * CeilDivide(spec.value_size, kDeltaTileWidth);
    queue.Launch("DeltaRule", DeltaRuleKernel,
                 {int64_t{run_count} * tile_count, kDeltaTileWidth * kKeySegmentCount,
                  kPreparedTokenCount * sizeof(PreparedToken)},
                 work);
  } else {
    ForEachElement(queue, "Convolve", work.batch.row_count, spec.channel_count, ConvolveStep{work});
  }
  ForEachElement(queue, "KeepInputs", run_count, spec.input_size(), KeepInputsStep{work});
}

}  // namespace lockstep::compute::cuda
