// Multiplies one segment of a panel of group-quantized weights by rows of int8 inputs. Each group's
// products are summed as integers, which is exact in any order, and then scaled into the segment's
// FP32 sum as numerics/operations.h defines.
//
// There are two kernels. With dot-product instructions, the sums have 32 bits. Without them, they
// are kept in 16 bits for a whole group, which takes half the instructions of widening each
// product.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

// The rows that share one unpacking of the weights. Their inputs and sums fit in the L1 cache.
constexpr int kGroupedTileRowCount = 48;

constexpr bool SplitsIntoNibbles(const GroupCoding& coding) {
  return coding.MaxUnsignedCode() >= 64;
}

// What PairKernel takes off each code, or off its upper nibble, in 16 bits. 4-bit sums fit as they
// are.
constexpr int MiddleCodeOf(const GroupCoding& coding) {
  if (SplitsIntoNibbles(coding)) return coding.zero_point / 16;
  return coding.zero_point == 0 && coding.code_bit_count == 5 ? 16 : coding.zero_point;
}

// What it then has left to take off in 32 bits.
constexpr int RestOfZeroPoint(const GroupCoding& coding) {
  return coding.zero_point - MiddleCodeOf(coding) * (SplitsIntoNibbles(coding) ? 16 : 1);
}

// Takes one group's integer sums into `sum`.
template <Shift kShift>
HWY_INLINE void AddGroupTo(float* sum, Integers dots, Vector scale, Vector shift,
                           const GroupedInput& input, int group) {
  const Vector factor = Splat(input.shift_factors[group]);
  Vector products = hn::ConvertTo(kFloats, dots);
  // These are whole numbers below 2^24, so the zero point comes off exactly.
  if (kShift == Shift::kZeroPoint) products = Fma(shift, factor, products);
  const Vector scaled = Fma(products, scale * Splat(input.scale), Load(sum));
  Store(kShift == Shift::kOffset ? Fma(shift, factor, scaled) : scaled, sum);
}

// The kernel with dot products unpacks a block once, and then has it meet every input row. These
// are 32 inputs' weights for kVectors vectors of outputs, held in registers.
template <NumberType kType, int kVectors>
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
      for (int step = 0; step < kGroupQuadCount; ++step) {
        const int quad = group * kGroupQuadCount + step;
#pragma GCC unroll 8
        for (int i = 0; i < kRows * kVectors; ++i) {
          Integers& dot = dots[i / kVectors][i % kVectors];
          dot =
              AddDotProducts(dot, quads_[i % kVectors][quad],
                             SplatWord(&inputs[i / kVectors * kSegmentBlockCount].codes[4 * quad]));
        }
      }
#pragma GCC unroll 8
      for (int i = 0; i < kRows * kVectors; ++i) {
        const int row = i / kVectors;
        const int vector = i % kVectors;
        AddGroupTo<kCoding.shift>(sums + row * kPanelWidth + vector * kLaneCount, dots[row][vector],
                                  scales_[vector][group], shifts_[vector][group],
                                  inputs[row * kSegmentBlockCount], group);
      }
    }
  }

 private:
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  static constexpr int kGroupCount = kMaxGroupSize / kCoding.group_size;
  static constexpr int kGroupQuadCount = kCoding.group_size / 4;
  // ARM's dot product takes codes that fill a byte only as signed numbers.
  static constexpr bool kIsSigned = kCoding.MaxUnsignedCode() >= 128 && HWY_TARGET == HWY_NEON;
  static_assert(!kIsSigned || kCoding.zero_point == 128);

  Words quads_[kVectors][kQuadsPerBlock];
  Vector scales_[kVectors][kGroupCount];
  Vector shifts_[kVectors][kGroupCount];
};

// Sets `sums`, [row, kPanelWidth], to the segment's sums. `inputs` is [row, kSegmentBlockCount].
template <NumberType kType>
HWY_NOINLINE void MultiplyByDots(const GroupedTile& tile, const GroupedInput* inputs, int row_count,
                                 float* sums) {
  static constexpr GroupedLayout kLayout(FormatOf(kType));
  constexpr int kVectors = kRegisterCount == 32 ? 2 : 1;
  constexpr int kRows = HWY_TARGET != HWY_SCALAR ? 4 : 1;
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
      const UnpackedWeights<kType, kVectors> weights(words + sizeof(uint32_t) * lane,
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

#if HWY_TARGET != HWY_SCALAR
// The kernel without dot products. A lane has two 16-bit sums, each of half of a group's products.
// They may wrap around on the way: they start at minus the middle code times their inputs' sum, so
// they end as sums of codes that lie around zero, which fit. A code of more than 6 bits is split
// into two nibbles, each with sums of its own.
template <NumberType kType>
class PairKernel {
 public:
  static HWY_NOINLINE void Multiply(const GroupedTile& tile, const GroupedInput* inputs,
                                    int row_count, float* sums) {
    for (int i = 0; i < row_count * kPanelWidth; i += kLaneCount) Store(Splat(0), sums + i);
    if (row_count == 1) return AddRows<1, false>(tile, tile.codes, inputs, sums);
    if (row_count == 2 && kRows > 2) return AddRows<2, false>(tile, tile.codes, inputs, sums);
    alignas(64) uint8_t unpacked[kSegmentBlockCount * kUnpackedBlockBytes];
    Unpack(tile, unpacked);
    int row = 0;
    const auto inputs_of = [&](int first) { return inputs + first * kSegmentBlockCount; };
    for (; row + kRows <= row_count; row += kRows) {
      AddRows<kRows, true>(tile, unpacked, inputs_of(row), sums + row * kPanelWidth);
    }
    if (kRows > 2 && row + 2 <= row_count) {
      AddRows<2, true>(tile, unpacked, inputs_of(row), sums + row * kPanelWidth);
      row += 2;
    }
    if (row < row_count) AddRows<1, true>(tile, unpacked, inputs_of(row), sums + row * kPanelWidth);
  }

 private:
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  static constexpr int kPartCount = SplitsIntoNibbles(kCoding) ? 2 : 1;
  static constexpr int kRows = 4 / kPartCount;  // Their sums take eight registers.
  static constexpr int kGroupQuadCount = kCoding.group_size / 4;
  static constexpr int kGroupCount = kMaxGroupSize / kCoding.group_size;
  static constexpr int kBlockBytes = kCoding.code_bit_count * kPanelWordBytes;
  static constexpr int kMiddle = MiddleCodeOf(kCoding);
  static constexpr int kRestOfZeroPoint = RestOfZeroPoint(kCoding);
  static_assert(kPartCount == 2 || std::max(kMiddle, kCoding.MaxUnsignedCode() - kMiddle) * 127 *
                                           kCoding.group_size / 2 <
                                       1 << 15);
  // An unpacked block is [quad, part, output].
  static constexpr int kUnpackedBlockBytes = kQuadsPerBlock * kPartCount * kPanelWordBytes;

  // Part 0 of a split code is its upper nibble.
  static HWY_INLINE Bytes PartOf(const uint8_t* block, int quad, int part, int vector) {
    const uint8_t* words = block + vector * kVectorBytes;
    if constexpr (kPartCount == 1) {
      return hn::BitCast(kBytes, LoadCodeQuad<kType>(words, quad));
    } else if constexpr (kCoding.levels) {
      alignas(16) static constexpr std::array<uint8_t, 32> kNibbles = [] {
        std::array<uint8_t, 32> nibbles = {};
        for (int i = 0; i < 32; ++i)
          nibbles[i] = kCoding.UnsignedLevels()[i % 16] >> (i < 16 ? 4 : 0) & 15;
        return nibbles;
      }();
      return hn::TableLookupBytes(hn::LoadDup128(kBytes, &kNibbles[16 * part]),
                                  hn::BitCast(kBytes, LoadQuad<4, kQuadsPerBlock>(words, quad)));
    } else {
      const Words codes = LoadQuad<8, kQuadsPerBlock>(words, quad);
      return hn::BitCast(kBytes, hn::And(part == 0 ? hn::ShiftRight<4>(codes) : codes,
                                         hn::Set(kWords, 0x0F0F0F0F)));
    }
  }

  static HWY_INLINE void Unpack(const GroupedTile& tile, uint8_t* to) {
    const uint8_t* const end = tile.codes + tile.block_count * kBlockBytes;
    const ptrdiff_t prefetch_distance_bytes = tile.prefetch_distance_bytes;
    for (const uint8_t* block = tile.codes; block < end; block += kBlockBytes) {
      PrefetchBytes(block + prefetch_distance_bytes, kBlockBytes);
#pragma GCC unroll 8
      for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
        Bytes parts[2 * kPartCount];
#pragma GCC unroll 4
        for (int i = 0; i < 2 * kPartCount; ++i) parts[i] = PartOf(block, quad, i / 2, i % 2);
#pragma GCC unroll 4
        for (int i = 0; i < 2 * kPartCount; ++i, to += kVectorBytes)
          hn::Store(parts[i], kBytes, to);
      }
    }
  }

  template <int kRowCount, bool kIsUnpacked>
  static HWY_NOINLINE void AddRows(const GroupedTile& tile, const uint8_t* block,
                                   const GroupedInput* inputs, float* sums) {
    const int block_count = tile.block_count;
    const ptrdiff_t prefetch_distance_bytes = tile.prefetch_distance_bytes;
    for (int index = 0; index < block_count; ++index, ++inputs) {
      if (!kIsUnpacked) PrefetchBytes(block + prefetch_distance_bytes, kBlockBytes);
#pragma GCC unroll 2
      for (int group = 0; group < kGroupCount; ++group) {
        Shorts pairs[kRowCount][2 * kPartCount];  // [row, part and vector]
        SumGroup<kRowCount, kIsUnpacked>(block, group, inputs, pairs);
#pragma GCC unroll 8
        for (int i = 0; i < 2 * kRowCount; ++i) {
          const int row = i / 2;
          const int vector = i % 2;
          const GroupedInput& input = inputs[row * kSegmentBlockCount];
          Integers dots = AddShortPairs(pairs[row][vector], kPartCount == 2 ? 16 : 1);
          if constexpr (kPartCount == 2) dots = dots + AddShortPairs(pairs[row][2 + vector], 1);
          if (kRestOfZeroPoint != 0) dots = dots + hn::Set(kIntegers, input.starts[group]);
          const int at = index * kGroupCount + group;
          const int lane = vector * kLaneCount;
          AddGroupTo<kCoding.shift>(
              sums + row * kPanelWidth + lane, dots, Load(tile.groups.scales[at] + lane),
              kCoding.shift == Shift::kNone ? Splat(0) : Load(tile.groups.shifts[at] + lane), input,
              group);
        }
      }
      block += kIsUnpacked ? kUnpackedBlockBytes : kBlockBytes;
    }
  }

  template <int kRowCount, bool kIsUnpacked>
  static HWY_INLINE void SumGroup(const uint8_t* block, int group, const GroupedInput* inputs,
                                  Shorts (&pairs)[kRowCount][2 * kPartCount]) {
#pragma GCC unroll 8
    for (int step = 0; step < kGroupQuadCount; ++step) {
      const int quad = group * kGroupQuadCount + step;
      Bytes parts[2 * kPartCount];
#pragma GCC unroll 4
      for (int i = 0; i < 2 * kPartCount; ++i) {
        parts[i] = kIsUnpacked
                       ? hn::Load(kBytes, block + (quad * 2 * kPartCount + i) * kVectorBytes)
                       : PartOf(block, quad, i / 2, i % 2);
      }
#pragma GCC unroll 4
      for (int row = 0; row < kRowCount; ++row) {
        const GroupedInput& input = inputs[row * kSegmentBlockCount];
        const Words four = SplatWord(&input.codes[4 * quad]);
#pragma GCC unroll 4
        for (int i = 0; i < 2 * kPartCount; ++i) {
          Shorts sum = MultiplyBytePairs(parts[i], four);
          if (step > 0) {
            sum = sum + pairs[row][i];
          } else if (kMiddle != 0 && i < 2) {
            sum = sum + hn::BitCast(kShorts, SplatWord(&input.pair_starts[group]));
          }
          pairs[row][i] = Settled(sum);
        }
      }
    }
  }
};
#endif

template <NumberType kType>
auto GroupedKernelOf([[maybe_unused]] bool uses_dot_products) {
#if HWY_TARGET != HWY_SCALAR
  if (!uses_dot_products) return &PairKernel<kType>::Multiply;
#endif
  return &MultiplyByDots<kType>;
}

inline void QuantizeForGroupsKernel(const float* input, int input_count, const GroupCoding& coding,
                                    bool uses_dot_products, GroupedRows output) {
  const int zero_point =
      uses_dot_products || HWY_TARGET == HWY_SCALAR ? coding.zero_point : RestOfZeroPoint(coding);
  const int middle = MiddleCodeOf(coding);
  for (int index = 0; index < input_count / kMaxGroupSize; ++index) {
    GroupedInput block;
    std::array<int32_t, kMaxGroupSize> codes;
    block.scale = RoundBlockToInt8(input + index * kMaxGroupSize, codes);
    for (int i = 0; i < kMaxGroupSize; ++i) block.codes[i] = static_cast<int8_t>(codes[i]);
    std::array<std::array<int, 4>, 2> columns = {};  // [half of the block, place in a quad]
    for (int half = 0; half < 2; ++half) {
      for (int first = 16 * half; first < 16 * half + 16; first += 4) {
        // The rounder's own bits lie above the lowest 16.
        for (int i = 0; i < 4; ++i) columns[half][i] += static_cast<int16_t>(codes[first + i]);
      }
    }
    for (int i = 0; coding.group_size == kMaxGroupSize && i < 4; ++i)
      columns[0][i] += columns[1][i];
    for (int group = 0; group < 2; ++group) {
      const std::array sums = {columns[group][0] + columns[group][1],
                               columns[group][2] + columns[group][3]};
      const int sum = sums[0] + sums[1];
      block.starts[group] = -zero_point * sum;
      block.pair_starts[group] = {static_cast<int16_t>(-middle * sums[0]),
                                  static_cast<int16_t>(-middle * sums[1])};
      block.shift_factors[group] =
          (coding.shift == Shift::kZeroPoint ? -1 : block.scale) * static_cast<float>(sum);
    }
    output.At(index) = block;
  }
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
