// The matrix multiplication for group-quantized weights, in the layout of backend/grouped_panels.h.
// One template serves every format: the format's row of the table gives the constants.
//
// In int8, a block of 32 codes is unpacked into registers once, and then meets every input row.
// Each group's products are summed as integers, which is exact in any order, and then scaled into
// the segment's FP32 sum as numerics/operations.h defines. In fp32, a segment of a panel is
// expanded to floats, and the plain kernel multiplies by those.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

// The rows that share one unpacking of the weights. Their inputs and sums fit in the L1 cache.
constexpr int kGroupedTileRowCount = 48;
// Up to this many rows are multiplied by FP8 weights as they are widened.
constexpr int kFusedFp8RowCount = 4;

// One segment of one panel.
struct GroupedTile {
  GroupScales groups;
  const uint8_t* codes;
  int block_count;                    // Of 32 inputs.
  ptrdiff_t prefetch_distance_bytes;  // From a weight being read to one that will be needed.
};

HWY_INLINE void PrefetchBytes(const uint8_t* first, int size_bytes) {
#pragma GCC unroll 16
  for (int line = 0; line < size_bytes; line += 64) __builtin_prefetch(first + line);
}

// 32 inputs' weights for kVectors vectors of outputs, held in registers.
template <NumberType kType, bool kUsesDot, int kVectors>
class UnpackedWeights {
 public:
  // `scales` and `shifts` are [group of the block, kPanelWidth].
  HWY_INLINE UnpackedWeights(const uint8_t* words, const float* scales, const float* shifts) {
#pragma GCC unroll 16
    for (int i = 0; i < kVectors * kQuadsPerBlock; ++i) {
      const Words quad = LoadCodeQuad<kType>(words + i % kVectors * kVectorBytes, i / kVectors);
      quads_[i % kVectors][i / kVectors] =
          hn::Xor(quad, hn::Set(kWords, kIsSigned ? 0x80808080 : 0));
    }
#pragma GCC unroll 4
    for (int i = 0; i < kVectors * kGroupCount; ++i) {
      const int at = i / kVectors * kPanelWidth + i % kVectors * kLaneCount;
      scales_[i % kVectors][i / kVectors] = Load(scales + at);
      shifts_[i % kVectors][i / kVectors] =
          kCoding.shift == Shift::kNone ? Splat(0) : Load(shifts + at);
    }
  }

  // Adds the block to kRows rows of `sums`, [row, kPanelWidth]. The rows take turns, since each
  // integer sum has to wait for the one before it.
  template <int kRows>
  HWY_INLINE void AddTo(const GroupedInput* inputs, float* sums) const {
#pragma GCC unroll 2
    for (int group = 0; group < kGroupCount; ++group) {
      Integers dots[kRows][kVectors];
#pragma GCC unroll 8
      for (int i = 0; i < kRows * kVectors; ++i) {
        const GroupedInput& input = inputs[i / kVectors * kSegmentBlockCount];
        dots[i / kVectors][i % kVectors] = hn::Set(kIntegers, kIsSigned ? 0 : input.starts[group]);
      }
#pragma GCC unroll 8
      for (int quad = group * kGroupQuadCount; quad < (group + 1) * kGroupQuadCount;
           quad += kRunLength) {
#pragma GCC unroll 8
        for (int i = 0; i < kRows * kVectors; ++i) {
          Integers& dot = dots[i / kVectors][i % kVectors];
          dot = AddRun(dot, &quads_[i % kVectors][quad],
                       &inputs[i / kVectors * kSegmentBlockCount].codes[4 * quad]);
        }
      }
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        const Vector scale = Splat(inputs[row * kSegmentBlockCount].scale);
        const Vector factor = Splat(inputs[row * kSegmentBlockCount].shift_factors[group]);
#pragma GCC unroll 2
        for (int vector = 0; vector < kVectors; ++vector) {
          float* own = sums + row * kPanelWidth + vector * kLaneCount;
          const Vector shift = shifts_[vector][group];
          Vector products = hn::ConvertTo(kFloats, dots[row][vector]);
          // These are whole numbers below 2^24, so the zero point comes off exactly.
          if (kCoding.shift == Shift::kZeroPoint) products = Fma(shift, factor, products);
          Vector sum = Fma(products, scales_[vector][group] * scale, Load(own));
          if (kCoding.shift == Shift::kOffset) sum = Fma(shift, factor, sum);
          Store(sum, own);
        }
      }
    }
  }

 private:
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  static constexpr int kGroupCount = kMaxGroupSize / kCoding.group_size;
  static constexpr int kGroupQuadCount = kCoding.group_size / 4;
  // Codes that fill a byte need care: ARM's dot product takes them only as signed numbers, and
  // MultiplyBytePairs only as two nibbles.
  static constexpr bool kFillsBytes = kCoding.MaxUnsignedCode() >= 128;
  static constexpr bool kIsSigned = kFillsBytes && kUsesDot && HWY_TARGET == HWY_NEON;
  static_assert(!kFillsBytes || kCoding.zero_point == 128);
  // Without dot products, this many quads can be summed in 16 bits.
  static constexpr int kRunLength =
      kUsesDot ? 1
               : std::min<int>(kGroupQuadCount,
                               std::bit_floor(32767U / (2 * 127) /
                                              (kFillsBytes ? 15 : kCoding.MaxUnsignedCode())));

  static HWY_INLINE Integers AddRun(Integers dot, const Words* quads, const int8_t* inputs) {
    if constexpr (kUsesDot) return AddDotProducts(dot, *quads, SplatWord(inputs));
#if HWY_TARGET != HWY_SCALAR
    Shorts low = hn::Zero(kShorts);
    Shorts high = hn::Zero(kShorts);
    const Words mask = hn::Set(kWords, kFillsBytes ? 0x0F0F0F0F : 0xFFFFFFFF);
#pragma GCC unroll 8
    for (int i = 0; i < kRunLength; ++i) {
      const Words input = SplatWord(inputs + 4 * i);
      low = low + MultiplyBytePairs(hn::BitCast(kBytes, hn::And(quads[i], mask)), input);
      if (!kFillsBytes) continue;
      const Words top = hn::And(hn::ShiftRight<4>(quads[i]), mask);
      high = high + MultiplyBytePairs(hn::BitCast(kBytes, top), input);
    }
    dot = dot + AddShortPairs(low);
    if (kFillsBytes) dot = dot + hn::ShiftLeft<4>(AddShortPairs(high));
#endif
    return dot;
  }

  Words quads_[kVectors][kQuadsPerBlock];
  Vector scales_[kVectors][kGroupCount];
  Vector shifts_[kVectors][kGroupCount];
};

// Sets `sums`, [row, kPanelWidth], to the segment's sums. `inputs` is [row, kSegmentBlockCount].
template <NumberType kType, bool kUsesDot>
HWY_NOINLINE void MultiplyGroupedTile(const GroupedTile& tile, const GroupedInput* inputs,
                                      int row_count, float* sums) {
  static constexpr GroupedLayout kLayout(FormatOf(kType));
  constexpr int kVectors = kRegisterCount == 32 ? 2 : 1;
  constexpr int kRows = kUsesDot && HWY_TARGET != HWY_SCALAR ? 4 : 1;
  constexpr int kBlockBytes = kLayout.block_word_count * kPanelWordBytes;
  for (int i = 0; i < row_count * kPanelWidth; i += kLaneCount) Store(Splat(0), sums + i);
  const GroupScales& groups = tile.groups;
  const int block_count = tile.block_count;
  const ptrdiff_t prefetch_distance_bytes = tile.prefetch_distance_bytes;
  const uint8_t* words = tile.codes;
  for (int block = 0; block < block_count; ++block, words += kBlockBytes) {
    PrefetchBytes(words + prefetch_distance_bytes, kBlockBytes);
    const int group = block * kLayout.group_count / kSegmentBlockCount;
    for (int lane = 0; lane < kPanelWidth; lane += kVectors * kLaneCount) {
      const UnpackedWeights<kType, kUsesDot, kVectors> weights(words + sizeof(uint32_t) * lane,
                                                               groups.scales[group] + lane,
                                                               groups.shifts[group] + lane);
      int row = 0;
      for (; row + kRows <= row_count; row += kRows) {
        weights.template AddTo<kRows>(inputs + row * kSegmentBlockCount + block,
                                      sums + row * kPanelWidth + lane);
      }
      for (; kRows > 1 && row < row_count; ++row) {
        weights.template AddTo<1>(inputs + row * kSegmentBlockCount + block,
                                  sums + row * kPanelWidth + lane);
      }
    }
  }
}

// One input's weights for a vector of outputs. `codes` is the quad that holds them.
template <NumberType kType>
HWY_INLINE Vector WidenWeights(Words codes, int byte, Vector scale, Vector shift) {
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  if (kCoding.has_fp8_codes) return scale * WidenFp8Byte(codes, byte);
  const Vector code = WidenByte(codes, byte, kCoding.zero_point);
  if (kCoding.shift == Shift::kOffset) return Fma(scale, code, shift);
  return scale * (kCoding.shift == Shift::kZeroPoint ? code - shift : code);
}

// Writes the tile's weights as [input, kPanelWidth].
template <NumberType kType>
HWY_NOINLINE void ExpandGroupedTile(const GroupedTile& tile, float* weights) {
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  constexpr int kBlockBytes = kCoding.code_bit_count * kPanelWordBytes;
  const uint8_t* words = tile.codes;
  const int input_count = tile.block_count * kMaxGroupSize;
  for (int first = 0; first < input_count; first += kMaxGroupSize, words += kBlockBytes) {
    PrefetchBytes(words + tile.prefetch_distance_bytes, kBlockBytes);
    for (int lane = 0; lane < kPanelWidth; lane += kLaneCount) {
#pragma GCC unroll 8
      for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
        const int input = first + 4 * quad;
        const int group = input / kCoding.group_size;
        const Words codes = LoadCodeQuad<kType>(words + sizeof(uint32_t) * lane, quad);
        const Vector scale = Load(tile.groups.scales[group] + lane);
        const Vector shift =
            kCoding.shift == Shift::kNone ? Splat(0) : Load(tile.groups.shifts[group] + lane);
#pragma GCC unroll 4
        for (int byte = 0; byte < 4; ++byte) {
          Store(WidenWeights<kType>(codes, byte, scale, shift),
                weights + (input + byte) * kPanelWidth + lane);
        }
      }
    }
  }
}

// As MultiplyGroupedTile, for FP8. `inputs` holds the segment's columns.
template <int kRows>
HWY_NOINLINE void MultiplyFp8Tile(const GroupedTile& tile, Tensor inputs, float* sums) {
  Vector chains[2 * kRows];  // [row, vector]
#pragma GCC unroll 8
  for (Vector& chain : chains) chain = Splat(0);
  const uint8_t* words = tile.codes;
  for (int first = 0; first < inputs.column_count; first += 4, words += kPanelWordBytes) {
    PrefetchBytes(words + tile.prefetch_distance_bytes, kPanelWordBytes);
    const float* scales = tile.groups.scales[first / kMaxGroupSize];
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      const int byte = i / 2;
      const int vector = i % 2;
      const Vector weights =
          WidenWeights<NumberType::kFp8>(LoadQuad<8, 1>(words + vector * kVectorBytes, 0), byte,
                                         Load(scales + vector * kLaneCount), Splat(0));
#pragma GCC unroll 4
      for (int row = 0; row < kRows; ++row) {
        Vector& chain = chains[2 * row + vector];
        chain = Fma(Splat(inputs.row(row)[first + byte]), weights, chain);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < 2 * kRows; ++i) Store(chains[i], sums + i * kLaneCount);
}

// The loops over one task's tiles, which are the same for every format. They leave the sums in the
// scratch memory as [panel, row, kPanelWidth].
class GroupedProduct {
 public:
  GroupedProduct(const LinearTask& task, Scratch& scratch)
      : task_(task),
        scratch_(scratch),
        matrix_(task.weights.matrix),
        coding_(matrix_.format().coding),
        layout_(matrix_.format()),
        row_count_(task.input.row_count),
        segment_count_(CeilDivide(matrix_.input_count, kSegmentSize)),
        segment_size_bytes_(ptrdiff_t{kPanelWordBytes} * layout_.segment_word_count),
        panel_size_bytes_(
            static_cast<ptrdiff_t>(layout_.PanelSizeBytes(matrix_.input_count, kPanelWidth))) {
    VisitGroupedType(matrix_.type, [&](auto type) {
      constexpr NumberType kType = decltype(type)::value;
      constexpr NumberType kCodes = FirstTypeWithCodesOf(kType);
      load_scales_ = LoadGroupScales<kType>;
      expand_ = ExpandGroupedTile<kCodes>;
      if constexpr (FormatOf(kType).has_int8_products) {
        multiply_ = task.uses_dot_products ? MultiplyGroupedTile<kCodes, true>
                                           : MultiplyGroupedTile<kCodes, HWY_TARGET == HWY_SCALAR>;
      }
    });
  }

  HWY_NOINLINE void Run() const {
    if (task_.grouped_input.blocks != nullptr) {
      return row_count_ <= kGroupedTileRowCount ? Stream() : RunBySegmentsInInt8();
    }
    coding_.has_fp8_codes&& row_count_ <= kFusedFp8RowCount ? Stream() : RunBySegmentsInFp32();
  }

 private:
  int InputCountOf(int segment) const {
    return std::min(kSegmentSize, matrix_.input_count - segment * kSegmentSize);
  }

  HWY_INLINE void LoadTile(int panel, int segment, ptrdiff_t prefetch_distance_bytes,
                           GroupedTile& tile) const {
    const uint8_t* start = static_cast<const uint8_t*>(matrix_.data) +
                           (task_.first_panel + panel) * panel_size_bytes_ +
                           segment * segment_size_bytes_;
    PrefetchBytes(start + prefetch_distance_bytes, layout_.codes_word * kPanelWordBytes);
    load_scales_(coding_, layout_, start, tile.groups);
    tile.codes = start + layout_.codes_word * kPanelWordBytes;
    tile.block_count = InputCountOf(segment) / kMaxGroupSize;
    tile.prefetch_distance_bytes = prefetch_distance_bytes;
  }

  float* SumsOf(int panel, int row) const {
    return scratch_.linear.sums + (panel * row_count_ + row) * kPanelWidth;
  }

  HWY_INLINE void AddTile(int panel, int segment, int first_row, int row_count,
                          ptrdiff_t prefetch_distance_bytes) const {
    alignas(64) float own[kGroupedTileRowCount * kPanelWidth];
    GroupedTile tile;
    LoadTile(panel, segment, prefetch_distance_bytes, tile);
    float* sums = SumsOf(panel, first_row);
    if (coding_.has_fp8_codes) {
      constexpr std::array kKernels = {MultiplyFp8Tile<1>, MultiplyFp8Tile<2>, MultiplyFp8Tile<3>,
                                       MultiplyFp8Tile<kFusedFp8RowCount>};
      kKernels[row_count - 1](tile,
                              task_.input.Columns(segment * kSegmentSize, InputCountOf(segment)),
                              segment == 0 ? sums : own);
    } else {
      const GroupedRows inputs = task_.grouped_input.From(first_row);
      multiply_(tile, inputs.blocks + segment * inputs.segment_stride, row_count,
                segment == 0 ? sums : own);
    }
    for (int i = 0; segment > 0 && i < row_count * kPanelWidth; i += kLaneCount) {
      Store(Load(sums + i) + Load(own + i), sums + i);
    }
  }

  // For few rows, which is memory-bound. The weights are read in the order in which they lie.
  // Unlike in StreamPanels, taking turns between several streams measured no faster.
  void Stream() const {
    constexpr ptrdiff_t kPrefetchDistanceBytes = 12 << 10;
    for (int panel = 0; panel < task_.panel_count; ++panel) {
      for (int segment = 0; segment < segment_count_; ++segment) {
        AddTile(panel, segment, 0, row_count_, kPrefetchDistanceBytes);
      }
    }
  }

  // For many rows, which is compute-bound. Some rows' inputs stay in the cache for all the panels.
  void RunBySegmentsInInt8() const {
    for (int segment = 0; segment < segment_count_; ++segment) {
      for (int row = 0; row < row_count_; row += kGroupedTileRowCount) {
        for (int panel = 0; panel < task_.panel_count; ++panel) {
          AddTile(panel, segment, row, std::min(kGroupedTileRowCount, row_count_ - row),
                  panel_size_bytes_);
        }
      }
    }
  }

  void RunBySegmentsInFp32() const {
    GroupedTile tile;
    alignas(64) float weights[kSegmentSize * kPanelWidth];
    for (int segment = 0; segment < segment_count_; ++segment) {
      const int count = InputCountOf(segment);
      for (int row = 0; row < row_count_; ++row) {
        std::copy_n(task_.input.row(row) + segment * kSegmentSize, count,
                    scratch_.linear.inputs + row * count);
      }
      for (int panel = 0; panel < task_.panel_count; ++panel) {
        LoadTile(panel, segment, panel_size_bytes_, tile);
        expand_(tile, weights);
        Multiply<float>(row_count_, 1,
                        {.inputs = scratch_.linear.inputs,
                         .input_stride = static_cast<size_t>(count),
                         .weights = weights,
                         .step_stride = kPanelWidth,
                         .step_count = count,
                         .sums = SumsOf(panel, 0),
                         .sum_row_stride = kPanelWidth,
                         .ends = segment == 0 ? ChainEnds::kStore : ChainEnds::kAdd});
      }
    }
  }

  const LinearTask& task_;
  Scratch& scratch_;
  const Matrix& matrix_;
  const GroupCoding coding_;
  const GroupedLayout layout_;
  const int row_count_;
  const int segment_count_;
  const ptrdiff_t segment_size_bytes_;
  const ptrdiff_t panel_size_bytes_;
  void (*load_scales_)(const GroupCoding&, const GroupedLayout&, const uint8_t*,
                       GroupScales&) = nullptr;
  void (*expand_)(const GroupedTile&, float*) = nullptr;
  void (*multiply_)(const GroupedTile&, const GroupedInput*, int, float*) = nullptr;
};

inline void QuantizeForGroupsKernel(const float* input, int input_count, const GroupCoding& coding,
                                    GroupedRows output) {
  for (int index = 0; index < input_count / kMaxGroupSize; ++index) {
    GroupedInput block;
    std::array<int32_t, kMaxGroupSize> codes;
    block.scale = RoundBlockToInt8(input + index * kMaxGroupSize, codes);
    for (int i = 0; i < kMaxGroupSize; ++i) block.codes[i] = static_cast<int8_t>(codes[i]);
    std::array<int, 2> sums = {};
    for (int half = 0; half < 2; ++half) {
      for (int i = 0; i < 16; ++i) sums[half] += block.codes[16 * half + i];
    }
    if (coding.group_size == kMaxGroupSize) sums[0] += sums[1];
    for (int group = 0; group < 2; ++group) {
      block.starts[group] = -coding.zero_point * sums[group];
      block.shift_factors[group] =
          (coding.shift == Shift::kZeroPoint ? -1 : block.scale) * static_cast<float>(sums[group]);
    }
    output.At(index) = block;
  }
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
