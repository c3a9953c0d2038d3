// Attention in the tensor-core modes, whose pages hold operands in BF16. A page's keys, and a copy
// of a block's values, are read as panels.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

// The index at which ChainSteps stores the sum for element `index` of a panel's row.
constexpr int SumIndexOf(int index) { return index % 2 * kLaneCount + index / 2; }

class TensorCoreAttention {
 public:
  TensorCoreAttention(const AttentionTask& task, Scratch& scratch)
      : task_(task),
        scratch_(scratch.tensor_core_attention),
        head_size_(task.spec.head_size),
        count_(task.query_count),
        queries_{scratch_.queries, count_},
        weights_{scratch_.weights, count_} {}

  void Run() {
    for (int i = 0; i < count_; ++i) {
      own_[i] = task_.QueryAt(i);
      softmaxes_[i] = Softmax::Start(own_[i].sink);
      queries_.Set(i, own_[i].input, head_size_);
      std::fill_n(own_[i].output, head_size_, 0.f);
    }
    const int begin = task_.spec.FirstVisiblePosition(own_[0].position);
    const int end = own_[count_ - 1].position + 1;
    for (int first = begin - begin % kAttentionBlockSize; first < end;
         first += kAttentionBlockSize) {
      // Starting at a page boundary keeps the tensor-core steps aligned. Zeros before or after a
      // chain do not change its sum.
      const int low = std::max(first, begin - begin % kPageTokenCount);
      const int high = std::min(end, first + kAttentionBlockSize);
      Score(low, high);
      for (int i = 0; i < count_; ++i) Exponentiate(i, low, high);
      Weigh(low, high, begin);
    }
    for (int i = 0; i < count_; ++i) {
      for (float& value : std::span(own_[i].output, head_size_)) value /= softmaxes_[i].total;
    }
  }

 private:
  // From the block's first position that is scored.
  float* ScoresOf(int query) const { return scratch_.scores + query * kAttentionBlockSize; }

  void Score(int low, int high) {
    for (int first = low; first < high; first += kPanelWidth) {
      const Bf16* keys = task_.HeadOf<Bf16>(first / kPageTokenCount).keys + first % kPageTokenCount;
      ChainSteps(task_.precision, queries_, {keys, kPageTokenCount, head_size_}, scratch_.sums);
      for (int query = 0; query < count_; ++query) {
        for (int i = 0; i < kPanelWidth; ++i) {
          ScoresOf(query)[first - low + i] =
              scratch_.sums[query * kPanelWidth + SumIndexOf(i)] * task_.spec.scale;
        }
      }
    }
  }

  void Exponentiate(int query, int low, int high) {
    const int position = own_[query].position;
    const int begin = std::max(task_.spec.FirstVisiblePosition(position), low) - low;
    const int end = std::min(position + 1, high) - low;
    const int padded_count = RoundUp(high - low, kRowChainCount);
    float* scores = ScoresOf(query);
    factors_[query].reset();
    if (begin < end) {
      Softmax block;
      for (int i = begin; i < end; ++i) block.maximum = std::max(block.maximum, scores[i]);
      std::fill(scores, scores + begin, -kInfinity);
      std::fill(scores + end, scores + padded_count, -kInfinity);
      std::array<float, kRowChainCount> chains = {};
      for (int i = 0; i < padded_count; i += kLaneCount) {
        const Vector weights = ExpOfLanes(Load(scores + i) - Splat(block.maximum));
        Store(weights, scores + i);
        Store(Load(&chains[i % kRowChainCount]) + weights, &chains[i % kRowChainCount]);
      }
      block.total = FoldChains(chains);
      factors_[query] = softmaxes_[query].Fold(block);
    }
    weights_.Set(query, scores, high - low);
  }

  // No query sees a position before `begin`.
  void Weigh(int low, int high, int begin) {
    const size_t stride = RoundUp(head_size_, kPanelWidth);
    std::fill_n(scratch_.values, (high - low) * stride, Bf16{});
    for (int at = std::max(low, begin); at < high; ++at) {
      std::copy_n(
          task_.HeadOf<Bf16>(at / kPageTokenCount).values + at % kPageTokenCount * head_size_,
          head_size_, scratch_.values + (at - low) * stride);
    }
    for (int first = 0; first < head_size_; first += kPanelWidth) {
      ChainSteps(task_.precision, weights_, {scratch_.values + first, stride, high - low},
                 scratch_.sums);
      for (int query = 0; query < count_; ++query) {
        const std::optional<Softmax::Factors> factors = factors_[query];
        if (!factors) continue;
        for (int i = 0; i < std::min(kPanelWidth, head_size_ - first); ++i) {
          float& output = own_[query].output[first + i];
          output = std::fma(scratch_.sums[query * kPanelWidth + SumIndexOf(i)], factors->block,
                            output * factors->earlier);
        }
      }
    }
  }

  const AttentionTask& task_;
  decltype(Scratch::tensor_core_attention)& scratch_;
  const int head_size_;
  const int count_;
  OperandRows queries_;
  OperandRows weights_;
  std::array<AttentionTask::Query, kAttentionTaskRowCount> own_;
  std::array<Softmax, kAttentionTaskRowCount> softmaxes_;
  // Unset for a query that sees nothing of the block.
  std::array<std::optional<Softmax::Factors>, kAttentionTaskRowCount> factors_;
};

inline void TensorCoreAttentionKernel(const AttentionTask& task, Scratch& scratch) {
  TensorCoreAttention(task, scratch).Run();
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
