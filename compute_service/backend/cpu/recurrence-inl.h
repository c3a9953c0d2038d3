// The recurrent layers of numerics/recurrence.h. In the delta rule, lanes take the columns of a
// head's state. The state is laid out as [tile of columns, key, column], and one tile at a time
// goes through a block of tokens, so that it stays in the first-level cache.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

inline void ConvolveKernel(const RecurrentWeights& weights, const RecurrentRun& run, int position,
                           int first_channel, std::span<float> output) {
  const RecurrentSpec& spec = weights.spec;
  const int tap_count = std::min(spec.tap_count, position + 1);
  std::array<const float*, kMaxTapCount> inputs = {};
  for (int tap = 0; tap < tap_count; ++tap) {
    inputs[tap] = run(position - tap_count + 1 + tap) + spec.gate_count() + first_channel;
  }
  const float* taps =
      weights.taps + (spec.tap_count - tap_count) * spec.channel_count + first_channel;
  int i = 0;
  for (; i + kLaneCount <= std::ssize(output); i += kLaneCount) {
    Vector sum = Splat(0);
    for (int tap = 0; tap < tap_count; ++tap) {
      sum = Fma(Load(inputs[tap] + i), Load(taps + tap * spec.channel_count + i), sum);
    }
    Store(weights.bias == nullptr ? sum : sum + Load(weights.bias + first_channel + i), &output[i]);
  }
  for (; i < std::ssize(output); ++i)
    output[i] = weights.Convolve(run, position, first_channel + i);
}

class DeltaRule {
 public:
  DeltaRule(const RecurrentWeights& weights, const RecurrentRun& run, int head, Scratch& scratch)
      : weights_(weights), spec_(weights.spec), run_(run), head_(head), scratch_(scratch.delta) {}

  void Run(Tensor output) {
    const RunStates& states = run_.states;
    const size_t float_count = StateSlots::HeadFloatCount(spec_);
    int position = states.start.position;
    if (position == 0) {
      std::fill_n(scratch_.state, float_count, 0.f);
    } else {
      std::copy_n(run_.StateOf(states.start.slot, head_), float_count, scratch_.state);
    }
    for (int i = 0; i <= states.save_count; ++i) {
      const int end = i < states.save_count ? states.saves[i].position : run_.end_position();
      for (; position < end; position = std::min(end, position + kDeltaTokenCount)) {
        TakeIn(position, std::min(end - position, kDeltaTokenCount), output);
      }
      if (i < states.save_count) {
        std::copy_n(scratch_.state, float_count, run_.StateOf(states.saves[i].slot, head_));
      }
    }
  }

 private:
  static constexpr int kVectorCount = 4;
  static constexpr int kTileWidth = kVectorCount * kLaneCount;
  using Columns = std::array<Vector, kVectorCount>;

  // The convolution and SiLU of one head's channels. Zeros follow, up to a whole tile.
  void Activate(int position, int first_channel, int size, float* values) const {
    ConvolveKernel(weights_, run_, position, first_channel, {values, static_cast<size_t>(size)});
    std::fill(values + size, values + RoundUp(size, kTileWidth), 0.f);
    for (int i = 0; i < size; i += kLaneCount) {
      Store(SwishOfLanes(Load(values + i), Load(values + i)), values + i);
    }
  }

  void PrepareUnitVector(int position, int first_channel, float scale, float* values) const {
    Activate(position, first_channel, spec_.key_size, values);
    const Vector factor = Splat(InverseLength(SumOfSquares(values, spec_.key_size)));
    for (int i = 0; i < spec_.key_size; i += kLaneCount) {
      Store(Load(values + i) * factor * Splat(scale), values + i);
    }
  }

  void TakeIn(int first, int count, Tensor output) {
    // The tokens before the run's own need no output.
    const int first_new = std::clamp(run_.first_position - first, 0, count);
    for (int t = 0; t < count; ++t) {
      const int position = first + t;
      const int offset = t * kMaxDeltaHeadSize;
      if (t >= first_new) {
        PrepareUnitVector(position, spec_.QueryChannel(head_), QueryScale(spec_.key_size),
                          scratch_.queries + offset);
      }
      PrepareUnitVector(position, spec_.KeyChannel(head_), 1, scratch_.keys + offset);
      Activate(position, spec_.ValueChannel(head_), spec_.value_size, scratch_.values + offset);
      alphas_[t] = weights_.Alpha(run_(position), head_);
      betas_[t] = RecurrentWeights::Beta(run_(position), head_);
    }
    for (int column = 0; column < spec_.value_size; column += kTileWidth) {
      for (int t = 0; t < first_new; ++t) Step<false>(t, column);
      for (int t = first_new; t < count; ++t) Step<true>(t, column);
    }
    for (int t = first_new; t < count; ++t) {
      std::copy_n(scratch_.values + t * kMaxDeltaHeadSize, spec_.value_size,
                  output.row(first + t - run_.first_position) + head_ * spec_.value_size);
    }
  }

  // Takes token `t` of the block into the tile that starts at `column`.
  template <bool kHasOutput>
  HWY_NOINLINE void Step(int t, int column) {
    const int key_size = spec_.key_size;
    float* tile = scratch_.state + column * key_size;
    const float* keys = scratch_.keys + t * kMaxDeltaHeadSize;
    const float* queries = scratch_.queries + t * kMaxDeltaHeadSize;
    float* values = scratch_.values + t * kMaxDeltaHeadSize + column;
    const Vector alpha = Splat(alphas_[t]);
    const Vector zero = Splat(0);

    Columns updates = {zero, zero, zero, zero};
    for (int begin = 0; begin < key_size; begin += kDeltaSegmentSize) {
      Columns chains = {zero, zero, zero, zero};
      for (int i = begin; i < std::min(key_size, begin + kDeltaSegmentSize); ++i) {
#pragma GCC unroll 4
        for (int v = 0; v < kVectorCount; ++v) {
          chains[v] = Fma(Load(tile + i * kTileWidth + v * kLaneCount), Splat(keys[i]), chains[v]);
        }
      }
#pragma GCC unroll 4
      for (int v = 0; v < kVectorCount; ++v) updates[v] = updates[v] + chains[v];
    }
#pragma GCC unroll 4
    for (int v = 0; v < kVectorCount; ++v) {
      updates[v] = Splat(betas_[t]) * (Load(values + v * kLaneCount) - alpha * updates[v]);
      Store(zero, values + v * kLaneCount);
    }

    for (int begin = 0; begin < key_size; begin += kDeltaSegmentSize) {
      Columns chains = {zero, zero, zero, zero};
      for (int i = begin; i < std::min(key_size, begin + kDeltaSegmentSize); ++i) {
        const Vector key = Splat(keys[i]);
        const Vector query = kHasOutput ? Splat(queries[i]) : zero;
#pragma GCC unroll 4
        for (int v = 0; v < kVectorCount; ++v) {
          float* elements = tile + i * kTileWidth + v * kLaneCount;
          const Vector updated = Fma(key, updates[v], alpha * Load(elements));
          Store(updated, elements);
          if constexpr (kHasOutput) chains[v] = Fma(updated, query, chains[v]);
        }
      }
#pragma GCC unroll 4
      for (int v = 0; v < kVectorCount; ++v) {
        Store(Load(values + v * kLaneCount) + chains[v], values + v * kLaneCount);
      }
    }
  }

  const RecurrentWeights& weights_;
  const RecurrentSpec& spec_;
  const RecurrentRun& run_;
  const int head_;
  decltype(Scratch::delta)& scratch_;
  std::array<float, kDeltaTokenCount> alphas_ = {};
  std::array<float, kDeltaTokenCount> betas_ = {};
};

inline void DeltaRuleKernel(const RecurrentWeights& weights, const RecurrentRun& run, int head,
                            Tensor output, Scratch& scratch) {
  DeltaRule(weights, run, head, scratch).Run(output);
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
