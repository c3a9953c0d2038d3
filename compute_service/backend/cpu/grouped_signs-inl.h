// Multiplies many int8 rows by weights whose codes come from a table of 8-bit levels, such as
// IQ4_XS, on a processor without dot products.
//
// MultiplyBytePairs needs one unsigned factor, and PairKernel pays for that with two products for
// each quad. Here the inputs' magnitudes are the unsigned factor. Each quad of weights is written
// out with all 16 combinations of signs, and the signs of a row's four inputs choose among them.
// That takes one product for each quad, and the table's cost is shared by the rows.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

// Sets `inputs`, [block, row], from one segment's `blocks`, [row, kSegmentBlockCount].
inline void SplitSigns(const GroupedInput* blocks, int row_count, int block_count,
                       SignedInput* inputs) {
  for (int block = 0; block < block_count; ++block) {
    for (int row = 0; row < row_count; ++row) {
      const GroupedInput& from = blocks[row * kSegmentBlockCount + block];
      SignedInput own = {.scale = from.scale};
      for (int i = 0; i < kMaxGroupSize; ++i)
        own.magnitudes[i] = static_cast<int8_t>(from.codes[i] < 0 ? -from.codes[i] : from.codes[i]);
      for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
        uint32_t word = 0;
        std::memcpy(&word, &from.codes[4 * quad], sizeof word);
        // The product gathers the four sign bits at the top.
        own.signs[quad] = (word & 0x80808080) * 0x00204081 >> 28 << 4;
      }
      *inputs++ = own;
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// Adds one block to kRows rows of `sums`. `table` is [quad, combination of signs, output].
template <int kRows>
HWY_INLINE void AddRowsBySigns(const uint8_t* table, const float* scales, const SignedInput* inputs,
                               float* sums) {
  Integers dots[kRows][2];
#pragma GCC unroll 8
  for (int quad = 0; quad < kQuadsPerBlock; ++quad) {
#pragma GCC unroll 4
    for (int row = 0; row < kRows; ++row) {
      const Bytes magnitudes = hn::BitCast(kBytes, SplatWord(&inputs[row].magnitudes[4 * quad]));
      const uint8_t* own = table + size_t{inputs[row].signs[quad]} * (kPanelWordBytes / 16);
#pragma GCC unroll 2
      for (int vector = 0; vector < 2; ++vector) {
        const Bytes weights =
            hn::Load(kBytes, own + quad * 16 * kPanelWordBytes + vector * kVectorBytes);
        const Integers products =
            AddShortPairs(MultiplyBytePairs(magnitudes, hn::BitCast(kWords, weights)));
        dots[row][vector] = Settled(quad == 0 ? products : dots[row][vector] + products);
      }
    }
  }
#pragma GCC unroll 8
  for (int i = 0; i < 2 * kRows; ++i) {
    const Vector scale = Load(scales + i % 2 * kLaneCount) * Splat(inputs[i / 2].scale);
    float* sum = sums + i * kLaneCount;
    Store(Fma(hn::ConvertTo(kFloats, dots[i / 2][i % 2]), scale, Load(sum)), sum);
  }
}

// Sets `sums`, [row, kPanelWidth], to the segment's sums.
template <NumberType kType>
HWY_NOINLINE void MultiplyBySigns(const GroupedTile& tile, const SignedInput* inputs, int row_count,
                                  float* sums) {
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  static_assert(kCoding.group_size == kMaxGroupSize && kCoding.shift == Shift::kNone &&
                std::ranges::min(*kCoding.levels) > -128);
  constexpr int kBlockBytes = kCoding.code_bit_count * kPanelWordBytes;
  for (int i = 0; i < row_count * kPanelWidth; i += kLaneCount) Store(Splat(0), sums + i);
  alignas(64) uint8_t table[kQuadsPerBlock * 16 * kPanelWordBytes];
  for (int block = 0; block < tile.block_count; ++block, inputs += row_count) {
    const uint8_t* words = tile.codes + block * kBlockBytes;
    PrefetchBytes(words + tile.prefetch_distance_bytes, kBlockBytes);
    for (int i = 0; i < 2 * kQuadsPerBlock; ++i) {
      Bytes codes = hn::BitCast(kBytes, LoadCodeQuad<kType>(words + i % 2 * kVectorBytes, i / 2)) -
                    hn::Set(kBytes, kCoding.zero_point);
      const Words flips = hn::BitCast(kWords, hn::Xor(codes, hn::Zero(kBytes) - codes));
      // In the order of a Gray code, each combination negates one code of the last.
#pragma GCC unroll 16
      for (uint32_t step = 0; step < 16; ++step) {
        hn::Store(
            codes, kBytes,
            table + (i / 2 * 16 + (step ^ step >> 1)) * kPanelWordBytes + i % 2 * kVectorBytes);
        const Words byte = hn::Set(kWords, 0xFFU << std::countr_zero(step + 1) % 4 * 8);
        codes = hn::Xor(codes, hn::BitCast(kBytes, hn::And(flips, byte)));
      }
    }
    int row = 0;
    for (; row + 4 <= row_count; row += 4)
      AddRowsBySigns<4>(table, tile.groups.scales[block], inputs + row, sums + row * kPanelWidth);
    for (; row < row_count; ++row)
      AddRowsBySigns<1>(table, tile.groups.scales[block], inputs + row, sums + row * kPanelWidth);
  }
}
#endif

using SignKernel = void (*)(const GroupedTile&, const SignedInput*, int, float*);

// Null if the format or the processor has no use for one.
template <NumberType kType>
SignKernel SignKernelOf([[maybe_unused]] bool uses_dot_products) {
#if HWY_TARGET != HWY_SCALAR
  constexpr GroupCoding kCoding = FormatOf(kType).coding;
  if constexpr (kCoding.levels && SplitsIntoNibbles(kCoding)) {
    if (!uses_dot_products) return MultiplyBySigns<kType>;
  }
#endif
  return nullptr;
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
