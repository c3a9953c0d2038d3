// The linear layer for packed BF16 (packed_panels.h). With few rows, the weights are restored in
// registers on their way to the sums. With many, each segment is restored once into the L1 cache,
// and the plain tiles do the rest. The sums are those of plain BF16 either way.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

#if HWY_TARGET == HWY_SCALAR

// Its panels are too narrow to be packed.
inline void SumPackedPanels(const LinearTask& /*task*/, Scratch& /*scratch*/) { std::abort(); }

#else

constexpr int kPackedUnitBytes = sizeof(Bf16) * kPanelWidth;
constexpr int kPackedQuadBytes = kPackedQuadUnitCount * kPackedUnitBytes;

// Makes the compiler load from this address again, and not hold an earlier load in a register.
HWY_INLINE const uint8_t* Reread(const uint8_t* address) {
  asm volatile("" : "+r"(address));
  return address;
}

constexpr hn::ScalableTag<uint8_t> kOctets;
using Octets = hn::Vec<decltype(kOctets)>;

// The high bytes for the first or the second two inputs of a packed quad.
HWY_INLINE Octets HighBytesOf(const PackedSegment& segment, const uint8_t* quad, int half) {
  const auto both = hn::BitCast(kWords, hn::LoadU(kOctets, Reread(quad) + 2 * kPackedUnitBytes));
  const auto indices =
      hn::And(half == 0 ? both : hn::ShiftRight<4>(both), hn::Set(kWords, 0x0F0F0F0F));
  return hn::TableLookupBytes(hn::LoadDup128(kOctets, Reread(segment.high_bytes.data())),
                              hn::BitCast(kOctets, indices));
}

// The BF16 weights for one input of a packed quad.
HWY_INLINE Words WeightsOf(const uint8_t* quad, int input, Octets high) {
  const Octets low = hn::LoadU(kOctets, Reread(quad) + input / 2 * kPackedUnitBytes);
  return hn::BitCast(kWords, input % 2 == 0 ? hn::InterleaveLower(kOctets, low, high)
                                            : hn::InterleaveUpper(kOctets, low, high));
}

// Calls use(input, its weights as BF16) for the four inputs of a quad, and moves `quad` past it.
template <typename Use>
HWY_INLINE void RestoreQuad(const PackedSegment& segment, uint64_t quad_bit, const uint8_t*& quad,
                            Use use) {
  if (HWY_UNLIKELY((segment.plain_quads & quad_bit) != 0)) {
#pragma GCC unroll 4
    for (int input = 0; input < kQuadInputCount; ++input, quad += kPackedUnitBytes)
      use(input, hn::BitCast(kWords, hn::LoadU(kOctets, quad)));
    return;
  }
#pragma GCC unroll 2
  for (int input = 0; input < kQuadInputCount; input += 2) {
    const Octets high = HighBytesOf(segment, quad, input / 2);
    use(input, WeightsOf(quad, input, high));
    use(input + 1, WeightsOf(quad, input + 1, high));
  }
  quad += kPackedQuadBytes;
}

// As Tile, for one segment of a few panels. The inputs are [row, kSegmentSize].
struct PackedTile {
  const float* inputs;
  const PackedSegment* segments;
  size_t segment_stride;
  int step_count;
  float* sums;  // [panel, row, kPanelWidth]
  size_t sum_panel_stride;
  ChainEnds ends;
};

// With only 16 registers, g++ moves the chains from one to another over the steps of a quad, and
// ends up keeping some in memory. The assembly ties each to its register.
HWY_INLINE void ExtendChainsInPlace(float input, Pair weights, Pair& chains) {
#if HWY_TARGET == HWY_AVX2
  asm volatile("vfmadd231ps %2, %3, %0\n\tvfmadd231ps %2, %4, %1"
               : "+&x"(chains.low.raw), "+x"(chains.high.raw)
               : "x"(Splat(input).raw), "x"(weights.low.raw), "x"(weights.high.raw));
#else
  ExtendChains(input, weights, chains);
#endif
}

template <int kRows, int kPanels>
struct PackedChains {
  struct Extend {
    HWY_INLINE void operator()(int step, Words weights) const {
      const Pair pair = SplitBf16(weights);
#pragma GCC unroll 12
      for (int row = 0; row < kRows; ++row)
        ExtendChainsInPlace(inputs[row * kSegmentSize + step], pair, chains[row]);
    }

    const float* inputs;
    Pair (&chains)[kRows];
  };

  static HWY_NOINLINE void Multiply(const PackedTile& given) {
    const PackedTile tile = given;  // A copy, which the stores cannot alias.
    Pair chains[kPanels][kRows];
    const uint8_t* quads[kPanels];
    uint64_t plain_quads = 0;  // In any panel.
#pragma GCC unroll 4
    for (int panel = 0; panel < kPanels; ++panel) {
      quads[panel] = tile.segments[panel * tile.segment_stride].quads;
      plain_quads |= tile.segments[panel * tile.segment_stride].plain_quads;
      __builtin_prefetch(tile.segments + panel * tile.segment_stride + 2);
#pragma GCC unroll 12
      for (int row = 0; row < kRows; ++row) chains[panel][row] = {Splat(0), Splat(0)};
    }
    uint64_t quad_bit = 1;
    for (const float* inputs = tile.inputs; inputs != tile.inputs + tile.step_count;
         inputs += kQuadInputCount, quad_bit <<= 1) {
#pragma GCC unroll 4
      for (int panel = 0; panel < kPanels; ++panel) {
#pragma GCC unroll 3
        for (int line = 0; line < kPackedQuadBytes; line += 64)
          __builtin_prefetch(quads[panel] + line + (kPanels == 1 ? 3072 : 1536));
      }
      if (kPanels == 1 || HWY_UNLIKELY((plain_quads & quad_bit) != 0)) {
#pragma GCC unroll 4
        for (int panel = 0; panel < kPanels; ++panel) {
          RestoreQuad(tile.segments[panel * tile.segment_stride], quad_bit, quads[panel],
                      Extend{inputs, chains[panel]});
        }
        continue;
      }
      // The panels take turns at each input, so that no sum waits for the one just before it.
      Octets highs[kPanels];
#pragma GCC unroll 16
      for (int i = 0; i < kQuadInputCount * kPanels; ++i) {
        const int input = i / kPanels;
        const int panel = i % kPanels;
        if (input % 2 == 0)
          highs[panel] =
              HighBytesOf(tile.segments[panel * tile.segment_stride], quads[panel], input / 2);
        Extend{inputs, chains[panel]}(input, WeightsOf(quads[panel], input, highs[panel]));
        if (input + 1 == kQuadInputCount) quads[panel] += kPackedQuadBytes;
      }
    }
#pragma GCC unroll 24
    for (int i = 0; i < kRows * kPanels; ++i) {
      EndChains(chains[i / kRows][i % kRows], tile.ends,
                tile.sums + i / kRows * tile.sum_panel_stride + i % kRows * kPanelWidth);
    }
  }
};

// As MultiplyTileOf.
template <int kRows = Tiling<Bf16>::kRowCount, int kPanels = Tiling<Bf16>::PanelCount(kRows)>
HWY_INLINE void MultiplyPackedTileOf(int row_count, int panel_count, const PackedTile& tile) {
  if constexpr (kRows > 1) {
    if (row_count < kRows) return MultiplyPackedTileOf<kRows - 1>(row_count, panel_count, tile);
  }
  if constexpr (kPanels > 1) {
    if (panel_count < kPanels)
      return MultiplyPackedTileOf<kRows, kPanels - 1>(row_count, panel_count, tile);
  }
  PackedChains<kRows, kPanels>::Multiply(tile);
}

class PackedProduct {
 public:
  PackedProduct(const LinearTask& task, Scratch& scratch)
      : task_(task),
        scratch_(scratch.linear),
        row_count_(task.input.row_count),
        input_count_(task.weights.matrix.input_count),
        segment_count_(CeilDivide(input_count_, kSegmentSize)),
        segments_(static_cast<const PackedSegment*>(task.weights.matrix.data)) {}

  // Takes as many segments at a time as the scratch memory has room for their inputs. So the
  // weights are read in long runs.
  void Run() const {
    const int group_size = kLinearTaskRowCount / row_count_;
    for (int first = 0; first < segment_count_; first += group_size) {
      const Group group = {first, std::min(first + group_size, segment_count_)};
      CopyInputs(group);
      row_count_ <= Tiling<Bf16>::kRowCount ? Stream(group) : MultiplyRestored(group);
    }
  }

 private:
  struct StoreWeights {
    HWY_INLINE void operator()(int step, Words weights) const {
      hn::StoreU(weights, kWords, reinterpret_cast<uint32_t*>(to + step * kPanelWidth));
    }

    Bf16* to;
  };

  // A range of each panel's segments.
  struct Group {
    int first;
    int end;
  };

  // As StreamPanels does, it reads several distant panels side by side.
  void Stream(Group group) const {
    const int stream_length = CeilDivide(task_.panel_count, Tiling<Bf16>::PanelCount(row_count_));
    for (int panel = 0; panel < stream_length; ++panel) {
      for (int segment = group.first; segment < group.end; ++segment) {
        MultiplyPackedTileOf(row_count_, CeilDivide(task_.panel_count - panel, stream_length),
                             {.inputs = InputsOf(group, segment),
                              .segments = &SegmentAt(panel, segment),
                              .segment_stride = size_t{1} * stream_length * segment_count_,
                              .step_count = StepCount(segment),
                              .sums = SumsOf(panel),
                              .sum_panel_stride = size_t{kPanelWidth} * stream_length * row_count_,
                              .ends = EndsOf(segment)});
      }
    }
  }

  void MultiplyRestored(Group group) const {
    alignas(64) Bf16 restored[kSegmentSize * kPanelWidth];
    for (int panel = 0; panel < task_.panel_count; ++panel) {
      for (int segment = group.first; segment < group.end; ++segment) {
        Restore(SegmentAt(panel, segment), StepCount(segment), restored);
        // While the tiles read these weights, they prefetch the next packed ones.
        const PackedSegment& next =
            segment + 1 < group.end
                ? SegmentAt(panel, segment + 1)
                : SegmentAt(std::min(panel + 1, task_.panel_count - 1), group.first);
        Multiply<Bf16>(row_count_, 1,
                       {.inputs = InputsOf(group, segment),
                        .input_stride = kSegmentSize,
                        .weights = restored,
                        .step_stride = kPanelWidth,
                        .prefetch_distance_bytes = reinterpret_cast<intptr_t>(next.quads) -
                                                   reinterpret_cast<intptr_t>(restored),
                        .step_count = StepCount(segment),
                        .sums = SumsOf(panel),
                        .sum_row_stride = kPanelWidth,
                        .ends = EndsOf(segment)});
      }
    }
  }

  static void Restore(const PackedSegment& given, int step_count, Bf16* restored) {
    const PackedSegment segment = given;  // A copy, which the stores cannot alias.
    const uint8_t* quad = segment.quads;
    uint64_t quad_bit = 1;
    for (int step = 0; step < step_count; step += kQuadInputCount, quad_bit <<= 1)
      RestoreQuad(segment, quad_bit, quad, StoreWeights{restored + step * kPanelWidth});
  }

  int StepCount(int segment) const {
    return std::min(kSegmentSize, input_count_ - segment * kSegmentSize);
  }
  float* SumsOf(int panel) const { return scratch_.sums + panel * row_count_ * kPanelWidth; }
  static ChainEnds EndsOf(int segment) {
    return segment == 0 ? ChainEnds::kStore : ChainEnds::kAdd;
  }
  const PackedSegment& SegmentAt(int panel, int segment) const {
    return segments_[size_t{1} * (task_.first_panel + panel) * segment_count_ + segment];
  }
  float* InputsOf(Group group, int segment) const {
    return scratch_.inputs + (segment - group.first) * row_count_ * kSegmentSize;
  }

  // With the rows at fixed distances, a tile needs no register to address each.
  void CopyInputs(Group group) const {
    for (int segment = group.first; segment < group.end; ++segment) {
      for (int row = 0; row < row_count_; ++row) {
        std::copy_n(task_.input.row(row) + segment * kSegmentSize, StepCount(segment),
                    InputsOf(group, segment) + row * kSegmentSize);
      }
    }
  }

  const LinearTask& task_;
  decltype(Scratch::linear)& scratch_;
  const int row_count_;
  const int input_count_;
  const int segment_count_;  // In a panel.
  const PackedSegment* const segments_;
};

inline void SumPackedPanels(const LinearTask& task, Scratch& scratch) {
  PackedProduct(task, scratch).Run();
}

#endif

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
