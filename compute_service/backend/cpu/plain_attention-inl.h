// Plain attention: one query at a time, straight from FP32 pages, for heads of any size. It gives
// the same bits as the fused kernel, but is slower because queries share no work.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

// sums[i] = fma(factor, values[i], sums[i])
HWY_INLINE void ExtendRow(float factor, const float* values, int count, float* sums) {
  int i = 0;
  for (; i + kLaneCount <= count; i += kLaneCount) {
    Store(Fma(Splat(factor), Load(values + i), Load(sums + i)), sums + i);
  }
  for (; i < count; ++i) sums[i] = std::fma(factor, values[i], sums[i]);
}

inline void AttendPlainly(const AttentionTask& task, const AttentionTask::Query& query) {
  const int size = task.spec.head_size;
  const auto head_at = [&](int position) { return task.HeadOf<float>(position / kPageTokenCount); };
  Softmax all = Softmax::Start(query.sink);
  std::fill_n(query.output, size, 0.f);
  for (int begin = task.spec.FirstVisiblePosition(query.position); begin <= query.position;) {
    const int first = begin - begin % kAttentionBlockSize;
    const int end = std::min(query.position + 1, first + kAttentionBlockSize);
    std::array<float, kAttentionBlockSize> scores = {};
    for (int page_start = begin - begin % kPageTokenCount; page_start < end;
         page_start += kPageTokenCount) {
      const float* keys = head_at(page_start).keys;
      for (int i = 0; i < size; ++i) {
        ExtendRow(query.input[i], keys + i * kPageTokenCount, kPageTokenCount,
                  &scores[page_start - first]);
      }
    }
    Softmax block;
    for (int at = begin; at < end; ++at) {
      scores[at - first] *= task.spec.scale;
      block.maximum = std::max(block.maximum, scores[at - first]);
    }
    std::array<float, kRowChainCount> chains = {};
    std::array<float, kMaxHeadSize> output;
    std::fill_n(output.begin(), size, 0.f);
    for (int at = begin; at < end; ++at) {
      const float weight = Exp(scores[at - first] - block.maximum);
      chains[at % kRowChainCount] += weight;
      ExtendRow(weight, head_at(at).values + at % kPageTokenCount * size, size, output.data());
    }
    block.total = FoldChains(chains);
    const Softmax::Factors factors = all.Fold(block);
    for (int i = 0; i < size; ++i) query.output[i] *= factors.earlier;
    ExtendRow(factors.block, output.data(), size, query.output);
    begin = end;
  }
  for (int i = 0; i < size; ++i) query.output[i] /= all.total;
}

inline void PlainAttentionKernel(const AttentionTask& task, Scratch& /*scratch*/) {
  for (int i = 0; i < task.query_count; ++i) AttendPlainly(task, task.QueryAt(i));
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
