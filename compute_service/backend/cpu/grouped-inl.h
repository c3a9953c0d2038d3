// The matrix multiplication for group-quantized weights, in the layout of grouped_panels.h. One
// template serves every format: the format's row of the table gives the constants.
//
// In int8, a block of 32 codes is unpacked into registers once, and then meets every input row.
// Each group's products are summed as integers, which is exact in any order, and then scaled into
// the segment's FP32 sum as numerics/operations.h defines. In fp32, a segment of a panel is
// expanded to floats, and the plain kernel multiplies by those.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

constexpr int kPanelWordBytes = sizeof(uint32_t) * kPanelWidth;
// The rows that share one unpacking of the weights. Their inputs and sums fit in the L1 cache.
constexpr int kGroupedTileRowCount = 48;

// `words` points at the first word of one of a panel's two vectors.
template <int kBitCount, int kQuadCount>
HWY_INLINE Words LoadQuad(const uint8_t* words, int quad) {
  Words result = hn::Zero(kWords);
#pragma GCC unroll 4
  for (int index = 0; index < 4; ++index) {
    if ((kBitCount & 8 >> index) == 0) continue;
    const QuadPlane plane(kBitCount, kQuadCount, quad, 8 >> index);
    const Words word =
        hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(words + plane.word * kPanelWordBytes));
    const int shift = plane.shift - plane.low_bit_count;
    const Words moved =
        shift >= 0 ? hn::ShiftRightSame(word, shift) : hn::ShiftLeftSame(word, -shift);
    result = hn::Or(result, hn::And(moved, hn::Set(kWords, plane.mask << plane.low_bit_count)));
  }
  return result;
}

// Four codes of each output, each plus the format's zero point.
template <NumberType kType>
HWY_INLINE Words LoadCodeQuad(const uint8_t* words, int quad) {
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  const Words stored = LoadQuad<kCoding.code_bit_count, kQuadsPerBlock>(words, quad);
  if constexpr (!kCoding.levels) {
    return stored;
  } else {
    alignas(16) static constexpr std::array<uint8_t, 16> kTable = kCoding.UnsignedLevels();
#if HWY_TARGET == HWY_SCALAR
    uint32_t word = 0;
    for (int i = 0; i < 32; i += 8) word |= uint32_t{kTable[stored.raw >> i & 15]} << i;
    return Words(word);
#else
    return hn::BitCast(kWords, hn::TableLookupBytes(hn::LoadDup128(kBytes, kTable.data()),
                                                    hn::BitCast(kBytes, stored)));
#endif
  }
}

// One byte of each lane's quad, less `zero`.
HWY_INLINE Vector WidenByte(Words quad, int byte, int zero) {
  const Words value = hn::And(hn::ShiftRightSame(quad, 8 * byte), hn::Set(kWords, 255));
  return hn::ConvertTo(kFloats, hn::BitCast(kIntegers, value) - hn::Set(kIntegers, zero));
}

// The scales and offsets of one segment of a panel.
struct alignas(64) GroupScales {
  float scales[16][kPanelWidth];  // [group, output]
  float offsets[16][kPanelWidth];
};

template <NumberType kType>
HWY_INLINE void LoadGroupScales(const uint8_t* segment, GroupScales& groups) {
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  static constexpr GroupedLayout kLayout(FormatOf(kType));
  const auto* halves = reinterpret_cast<const Fp16*>(segment);
#pragma GCC unroll 2
  for (int kind = 0; kind < (kCoding.has_offsets ? 2 : 1); ++kind) {
    auto& values = kind == 0 ? groups.scales : groups.offsets;
    if constexpr (kCoding.step_bit_count == 0) {
#pragma GCC unroll 8
      for (int group = 0; group < kLayout.group_count; ++group) {
        const Pair pair = LoadPair(halves + (kind * kLayout.scale_count + group) * kPanelWidth);
        Store(pair.low, values[group]);
        Store(pair.high, values[group] + kLaneCount);
      }
    } else {
      const Pair pair = LoadPair(halves + kind * kPanelWidth);
      for (int vector = 0; vector < 2; ++vector) {
        const Vector unit =
            (vector == 0 ? pair.low : pair.high) * Splat(kind == 0 ? kCoding.step_size : -1);
        const uint8_t* words =
            segment + kLayout.steps_word * kPanelWordBytes + vector * kVectorBytes;
#pragma GCC unroll 4
        for (int first = 0; first < kLayout.group_count; first += 4) {
          const Words quad = LoadQuad<kCoding.step_bit_count, kLayout.step_quad_count>(
              words, (kind * kLayout.group_count + first) / 4);
#pragma GCC unroll 4
          for (int byte = 0; byte < 4; ++byte) {
            Store(unit * WidenByte(quad, byte, kind == 0 ? kCoding.zero_step : 0),
                  values[first + byte] + vector * kLaneCount);
          }
        }
      }
    }
  }
}

// One segment of one panel.
struct GroupedTile {
  const uint8_t* segment;
  int block_count;                    // Of 32 inputs.
  ptrdiff_t prefetch_distance_bytes;  // From a weight being read to one that will be needed.
};

// 32 inputs' weights for kVectors vectors of outputs, held in registers.
template <NumberType kType, bool kUsesDot, int kVectors>
class UnpackedWeights {
 public:
  // `scales` and `offsets` are [group of the block, kPanelWidth].
  HWY_INLINE UnpackedWeights(const uint8_t* words, const float* scales, const float* offsets) {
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
      offsets_[i % kVectors][i / kVectors] = kCoding.has_offsets ? Load(offsets + at) : Splat(0);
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
        const Vector scaled_sum = Splat(inputs[row * kSegmentBlockCount].scaled_sums[group]);
#pragma GCC unroll 2
        for (int vector = 0; vector < kVectors; ++vector) {
          float* own = sums + row * kPanelWidth + vector * kLaneCount;
          Vector sum = Fma(hn::ConvertTo(kFloats, dots[row][vector]),
                           scales_[vector][group] * scale, Load(own));
          if (kCoding.has_offsets) sum = Fma(offsets_[vector][group], scaled_sum, sum);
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
  Vector offsets_[kVectors][kGroupCount];
};

// Sets `sums`, [row, kPanelWidth], to the segment's sums. `inputs` is [row, kSegmentBlockCount].
template <NumberType kType, bool kUsesDot>
HWY_NOINLINE void MultiplyGroupedTile(GroupedTile tile, const GroupedInput* inputs, int row_count,
                                      float* sums) {
  static constexpr GroupedLayout kLayout(FormatOf(kType));
  constexpr int kVectors = kRegisterCount == 32 ? 2 : 1;
  constexpr int kRows = kUsesDot && HWY_TARGET != HWY_SCALAR ? 4 : 1;
  constexpr int kBlockBytes = kLayout.block_word_count * kPanelWordBytes;
#pragma GCC unroll 16
  for (int line = 0; line < kLayout.codes_word * kPanelWordBytes; line += 64) {
    __builtin_prefetch(tile.segment + line + tile.prefetch_distance_bytes);
  }
  GroupScales groups;
  LoadGroupScales<kType>(tile.segment, groups);
  for (int i = 0; i < row_count * kPanelWidth; i += kLaneCount) Store(Splat(0), sums + i);
  const uint8_t* words = tile.segment + kLayout.codes_word * kPanelWordBytes;
  for (int block = 0; block < tile.block_count; ++block, words += kBlockBytes) {
#pragma GCC unroll 16
    for (int line = 0; line < kBlockBytes; line += 64) {
      __builtin_prefetch(words + line + tile.prefetch_distance_bytes);
    }
    const int group = block * kLayout.group_count / kSegmentBlockCount;
    for (int lane = 0; lane < kPanelWidth; lane += kVectors * kLaneCount) {
      const UnpackedWeights<kType, kUsesDot, kVectors> weights(words + sizeof(uint32_t) * lane,
                                                               groups.scales[group] + lane,
                                                               groups.offsets[group] + lane);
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

// Writes the tile's weights as [input, kPanelWidth].
template <NumberType kType>
HWY_NOINLINE void ExpandGroupedTile(GroupedTile tile, float* weights) {
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  static constexpr GroupedLayout kLayout(FormatOf(kType));
  GroupScales groups;
  LoadGroupScales<kType>(tile.segment, groups);
  const uint8_t* words = tile.segment + kLayout.codes_word * kPanelWordBytes;
  for (int first = 0; first < tile.block_count * kMaxGroupSize; first += kMaxGroupSize) {
    for (int lane = 0; lane < kPanelWidth; lane += kLaneCount) {
#pragma GCC unroll 8
      for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
        const int input = first + 4 * quad;
        const int group = input / kCoding.group_size;
        const Words codes = LoadCodeQuad<kType>(words + sizeof(uint32_t) * lane, quad);
        const Vector scale = Load(groups.scales[group] + lane);
        const Vector offset =
            kCoding.has_offsets ? Load(groups.offsets[group] + lane) : Splat(-0.f);
#pragma GCC unroll 4
        for (int byte = 0; byte < 4; ++byte) {
          Store(Fma(scale, WidenByte(codes, byte, kCoding.zero_point), offset),
                weights + (input + byte) * kPanelWidth + lane);
        }
      }
    }
    words += kLayout.block_word_count * kPanelWordBytes;
  }
}

// The loops over one task's tiles, which are the same for every format. They leave the sums in the
// scratch memory as [panel, row, kPanelWidth].
class GroupedProduct {
 public:
  GroupedProduct(const LinearTask& task, Scratch& scratch)
      : task_(task),
        scratch_(scratch),
        matrix_(task.weights.matrix),
        layout_(FormatOf(matrix_.type)),
        row_count_(task.input.row_count),
        segment_count_(CeilDivide(matrix_.input_count, kSegmentSize)),
        segment_size_bytes_(ptrdiff_t{kPanelWordBytes} * layout_.segment_word_count),
        panel_size_bytes_(
            static_cast<ptrdiff_t>(layout_.PanelSizeBytes(matrix_.input_count, kPanelWidth))) {
    VisitGroupedType(matrix_.type, [&](auto type) {
      constexpr NumberType kType = decltype(type)::value;
      expand_ = ExpandGroupedTile<kType>;
      multiply_ = task.uses_dot_products ? MultiplyGroupedTile<kType, true>
                                         : MultiplyGroupedTile<kType, HWY_TARGET == HWY_SCALAR>;
    });
  }

  HWY_NOINLINE void Run() const {
    if (task_.grouped_input.blocks == nullptr) return RunInFp32();
    row_count_ <= kGroupedTileRowCount ? StreamInInt8() : RunBySegmentsInInt8();
  }

 private:
  GroupedTile TileOf(int panel, int segment, ptrdiff_t prefetch_distance_bytes) const {
    return {static_cast<const uint8_t*>(matrix_.data) +
                (task_.first_panel + panel) * panel_size_bytes_ + segment * segment_size_bytes_,
            std::min(kSegmentSize, matrix_.input_count - segment * kSegmentSize) / kMaxGroupSize,
            prefetch_distance_bytes};
  }

  float* SumsOf(int panel, int row) const {
    return scratch_.linear.sums + (panel * row_count_ + row) * kPanelWidth;
  }

  HWY_INLINE void AddTile(int panel, int segment, int first_row, int row_count,
                          ptrdiff_t prefetch_distance_bytes) const {
    alignas(64) float own[kGroupedTileRowCount * kPanelWidth];
    const GroupedRows inputs = task_.grouped_input.From(first_row);
    float* sums = SumsOf(panel, first_row);
    multiply_(TileOf(panel, segment, prefetch_distance_bytes),
              inputs.blocks + segment * inputs.segment_stride, row_count,
              segment == 0 ? sums : own);
    for (int i = 0; segment > 0 && i < row_count * kPanelWidth; i += kLaneCount) {
      Store(Load(sums + i) + Load(own + i), sums + i);
    }
  }

  // For few rows, which is memory-bound. The weights are read in the order in which they lie.
  // Unlike in StreamPanels, taking turns between several streams measured no faster.
  void StreamInInt8() const {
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

  void RunInFp32() const {
    alignas(64) float weights[kSegmentSize * kPanelWidth];
    for (int segment = 0; segment < segment_count_; ++segment) {
      const int count = TileOf(0, segment, 0).block_count * kMaxGroupSize;
      for (int row = 0; row < row_count_; ++row) {
        std::copy_n(task_.input.row(row) + segment * kSegmentSize, count,
                    scratch_.linear.inputs + row * count);
      }
      for (int panel = 0; panel < task_.panel_count; ++panel) {
        expand_(TileOf(panel, segment, 0), weights);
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
  const GroupedLayout layout_;
  const int row_count_;
  const int segment_count_;
  const ptrdiff_t segment_size_bytes_;
  const ptrdiff_t panel_size_bytes_;
  void (*expand_)(GroupedTile, float*) = nullptr;
  void (*multiply_)(GroupedTile, const GroupedInput*, int, float*) = nullptr;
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
      block.scaled_sums[group] = block.scale * static_cast<float>(sums[group]);
    }
    output.At(index) = block;
  }
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
