// Fused attention over the paged KV cache, with an online softmax as in FlashAttention. For each
// block of positions, it computes the scores, exponentiates them, weighs the values and folds the
// result into the running output. Blocks start at fixed positions, so the result does not depend on
// the batch or on how a prompt is chunked.
//
// A row is one query head of one token. The rows of a task share a KV head, so each key and value
// is read once for all of them. Pages that are not FP32 are converted one at a time, within the L1
// cache.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

static_assert(kPageTokenCount % kPanelWidth == 0 && kAttentionBlockSize % kPageTokenCount == 0 &&
              kMaxFusedHeadSize % kPanelWidth == 0);

// Loads elements as floats. An int8 element still has to be multiplied by its scale.
template <typename Element>
HWY_INLINE Vector LoadWidened(const Element* from) {
  if constexpr (std::is_same_v<Element, Bf16>) {
    const hn::Rebind<uint16_t, decltype(kFloats)> narrow;
    const auto bits = hn::PromoteTo(kWords, hn::LoadU(narrow, &from->bits));
    return hn::BitCast(kFloats, hn::ShiftLeft<16>(bits));
  } else {
    const hn::Rebind<int8_t, decltype(kFloats)> narrow;
    const hn::RebindToSigned<decltype(kFloats)> integers;
    return hn::ConvertTo(kFloats, hn::PromoteTo(integers, hn::LoadU(narrow, from)));
  }
}

template <typename Element>
class Attention {
 public:
  Attention(const AttentionTask& task, Scratch& scratch)
      : task_(task),
        spec_(task.spec),
        scratch_(scratch.attention),
        stride_(RoundUp(spec_.head_size, kPanelWidth)) {}

  void Run() {
    for (int i = 0; i < task_.query_count; ++i) {
      const AttentionTask::Query query = task_.QueryAt(i);
      rows_[i] = {.visible = {spec_.FirstVisiblePosition(query.position), query.position + 1},
                  .output = query.output,
                  .all = Softmax::Start(query.sink)};
      std::copy_n(query.input, spec_.head_size, scratch_.queries + i * stride_);
    }
    std::fill_n(scratch_.outputs, task_.query_count * stride_, 0.f);

    const Range all = {rows_[0].visible.begin, rows_[task_.query_count - 1].visible.end};
    const int first_block = all.begin / kAttentionBlockSize;
    const int block_count = CeilDivide(all.end, kAttentionBlockSize) - first_block;
    for (int index = block_count * task_.slice / task_.slice_count;
         index < block_count * (task_.slice + 1) / task_.slice_count; ++index) {
      const int begin = (first_block + index) * kAttentionBlockSize;
      const Range block = all.Within({begin, begin + kAttentionBlockSize});
      if (task_.stage != Stage::kFold) AttendBlock(block);
      for (int i = 0; i < task_.query_count; ++i) {
        if (!rows_[i].visible.Within(block).empty()) EndBlock(index, i);
      }
    }
    if (task_.stage == Stage::kSlice) return;

    for (int i = 0; i < task_.query_count; ++i) {
      float* output = scratch_.outputs + i * stride_;
      for (int j = 0; j < stride_; j += kLaneCount) {
        Store(Load(output + j) / Splat(rows_[i].all.total), output + j);
      }
      std::copy_n(output, spec_.head_size, rows_[i].output);
    }
  }

 private:
  using Stage = AttentionTask::Stage;

  // A range of positions. It is empty unless begin < end.
  struct Range {
    int begin;
    int end;

    bool empty() const { return begin >= end; }
    Range Within(Range other) const {
      return {std::max(begin, other.begin), std::min(end, other.end)};
    }
  };

  struct Row {
    Range visible;  // Neither end decreases from one row to the next.
    float* output;
    Softmax all;
    Softmax block;
  };

  static constexpr bool kIsFp32 = std::is_same_v<Element, float>;
  static constexpr bool kHasScales = std::is_same_v<Element, int8_t>;
  static constexpr int kTileRowCount = Tiling<KvFloat>::kRowCount;

  // A page's keys or values in FP32, and those to prefetch meanwhile.
  struct Widened {
    Widened(const float* own, const float* next)
        : data(reinterpret_cast<const KvFloat*>(own)),
          upcoming(reinterpret_cast<const KvFloat*>(next)) {}

    const KvFloat* data;
    const KvFloat* upcoming;
  };

  // The page's values lie right behind its keys, and are fetched along with them.
  Widened KeysOf(int page) {
    const KvHead<Element> head = task_.HeadOf<Element>(page);
    if constexpr (kIsFp32) {
      return {head.keys, head.values};
    } else {
      for (int i = 0; i < spec_.head_size * kPageTokenCount; i += kLaneCount) {
        __builtin_prefetch(head.values + i);
        const Vector keys = LoadWidened(head.keys + i);
        Store(kHasScales ? keys * Load(head.key_scales() + i % kPageTokenCount) : keys,
              scratch_.widened + i);
      }
      return {scratch_.widened, scratch_.widened};
    }
  }

  // The next block's keys are fetched along with these.
  Widened ValuesOf(int page) {
    const KvHead<Element> head = task_.HeadOf<Element>(page);
    const int last_page = (rows_[task_.query_count - 1].visible.end - 1) / kPageTokenCount;
    const Element* later_keys =
        task_.HeadOf<Element>(std::min(page + kAttentionBlockSize / kPageTokenCount, last_page))
            .keys;
    if constexpr (kIsFp32) {
      return {head.values, later_keys};
    } else {
      // A token's last vector may run into the next token, which then writes over it.
      for (int token = 0; token < kPageTokenCount; ++token) {
        for (int i = token * spec_.head_size; i < (token + 1) * spec_.head_size; i += kLaneCount) {
          __builtin_prefetch(later_keys + i);
          const Vector values = LoadWidened(head.values + i);
          Store(kHasScales ? values * Splat(head.value_scales()[token]) : values,
                scratch_.widened + i);
        }
      }
      return {scratch_.widened, scratch_.widened};
    }
  }

  // `block` is the part of one block that some row sees.
  void AttendBlock(Range block) {
    const int first_page = block.begin / kPageTokenCount;
    const int end_page = CeilDivide(block.end, kPageTokenCount);
    for (int page = first_page; page < end_page; ++page) Score(page);
    for (int i = 0; i < task_.query_count; ++i) {
      if (const Range seen = rows_[i].visible.Within(block); !seen.empty()) Exponentiate(i, seen);
    }
    std::fill_n(scratch_.block_outputs, task_.query_count * stride_, 0.f);
    for (int page = first_page; page < end_page; ++page) {
      WeighPage(block.Within({page * kPageTokenCount, (page + 1) * kPageTokenCount}));
    }
  }

  // Scores the whole page. The scores of positions that a row cannot see are dropped later.
  void Score(int page) {
    const Widened keys = KeysOf(page);
    Multiply<KvFloat>(task_.query_count, kPageTokenCount / kPanelWidth,
                      {.inputs = scratch_.queries,
                       .input_stride = static_cast<size_t>(stride_),
                       .weights = keys.data,
                       .panel_stride = kPanelWidth,
                       .step_stride = kPageTokenCount,
                       .upcoming = keys.upcoming,
                       .step_count = spec_.head_size,
                       .sums = scratch_.scores + page * kPageTokenCount % kAttentionBlockSize,
                       .sum_row_stride = kAttentionBlockSize,
                       .sum_panel_stride = kPanelWidth,
                       .ends = ChainEnds::kStore});
  }

  // Turns a row's scores into weights, and notes their maximum and total.
  void Exponentiate(int i, Range seen) {
    float* scores = scratch_.scores + i * kAttentionBlockSize;
    const int first = seen.begin % kAttentionBlockSize;
    const int last = first + seen.end - seen.begin;
    const int begin = first - first % kRowChainCount;
    const int end = RoundUp(last, kRowChainCount);
    // These become weights of +0, which change no sum of weights.
    std::fill(scores + begin, scores + first, -kInfinity);
    std::fill(scores + last, scores + end, -kInfinity);

    const Vector scale = Splat(spec_.scale);
    Vector largest = Splat(-kInfinity);
    for (int j = begin; j < end; j += kLaneCount)
      largest = hn::Max(largest, Load(scores + j) * scale);
    rows_[i].block.maximum = Largest(largest);

    const Vector maximum = Splat(rows_[i].block.maximum);
    std::array<float, kRowChainCount> chains = {};
    for (int j = begin; j < end; j += kLaneCount) {
      const Vector weights = ExpOfLanes(Load(scores + j) * scale - maximum);
      Store(weights, scores + j);
      float* chain = chains.data() + j % kRowChainCount;
      Store(Load(chain) + weights, chain);
    }
    rows_[i].block.total = FoldChains(chains);
  }

  // Adds one page's weighted values. Rows are processed together over the positions that all of
  // them see, and one by one over the rest. A value that a row cannot see must not be multiplied,
  // even by zero, since it could be NaN.
  void WeighPage(Range page) {
    const Widened values = ValuesOf(page.begin / kPageTokenCount);
    for (int first = 0; first < task_.query_count; first += kTileRowCount) {
      const int end = std::min(first + kTileRowCount, task_.query_count);
      Range shared = page.Within(rows_[first].visible).Within(rows_[end - 1].visible);
      if (shared.empty()) shared = {page.end, page.end};
      for (int i = first; i < end; ++i) {
        Weigh(i, 1, rows_[i].visible.Within({page.begin, shared.begin}), values);
      }
      Weigh(first, end - first, shared, values);
      for (int i = first; i < end; ++i) {
        Weigh(i, 1, rows_[i].visible.Within({shared.end, page.end}), values);
      }
    }
  }

  // Continues some rows' chains over positions of one page.
  HWY_INLINE void Weigh(int first_row, int row_count, Range positions, Widened values) {
    if (positions.empty()) return;
    Multiply<KvFloat>(row_count, stride_ / kPanelWidth,
                      {.inputs = scratch_.scores + first_row * kAttentionBlockSize +
                                 positions.begin % kAttentionBlockSize,
                       .input_stride = kAttentionBlockSize,
                       .weights = values.data + positions.begin % kPageTokenCount * spec_.head_size,
                       .panel_stride = kPanelWidth,
                       .step_stride = static_cast<size_t>(spec_.head_size),
                       .upcoming = values.upcoming,
                       .step_count = positions.end - positions.begin,
                       .sums = scratch_.block_outputs + first_row * stride_,
                       .sum_row_stride = static_cast<size_t>(stride_),
                       .sum_panel_stride = kPanelWidth,
                       .ends = ChainEnds::kContinue});
  }

  // Folds or stores row i's result for the visible block with this index.
  void EndBlock(int index, int i) {
    const float* own = scratch_.block_outputs + i * stride_;
    if (task_.stage == Stage::kWhole) return Fold(i, rows_[i].block, own);
    float* partial =
        task_.partials + (index * task_.query_count + i) * AttentionTask::PartialSize(spec_);
    if (task_.stage == Stage::kFold)
      return Fold(i, {partial[stride_], partial[stride_ + 1]}, partial);
    std::copy_n(own, stride_, partial);
    partial[stride_] = rows_[i].block.maximum;
    partial[stride_ + 1] = rows_[i].block.total;
  }

  void Fold(int i, Softmax softmax, const float* block) {
    const Softmax::Factors factors = rows_[i].all.Fold(softmax);
    float* output = scratch_.outputs + i * stride_;
    for (int j = 0; j < stride_; j += kLaneCount) {
      Store(Fma(Load(block + j), Splat(factors.block), Load(output + j) * Splat(factors.earlier)),
            output + j);
    }
  }

  const AttentionTask& task_;
  const AttentionSpec& spec_;
  decltype(Scratch::attention)& scratch_;
  const int stride_;  // The size of a head in the scratch memory, rounded up to whole panels.
  std::array<Row, kAttentionTaskRowCount> rows_;
};

inline void FusedAttentionKernel(const AttentionTask& task, Scratch& scratch) {
  VisitKvType(task.pages.type,
              [&]<typename Element>(Element) { Attention<Element>(task, scratch).Run(); });
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
