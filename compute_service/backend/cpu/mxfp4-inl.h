// The matrix multiplication loops for MXFP4 weights. The 4-bit codes are decoded in registers by
// byte shuffles, which act as a 16-entry lookup table. Each block of 32 inputs is summed unscaled,
// and then added to the segment's sum with its scale, as numerics/operations.h defines. A tile
// covers one segment.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

// Tag types for a byte of an MXFP4 panel. Each precision has its own byte order.
enum class Mxfp4ForFp32 : uint8_t {};
enum class Mxfp4ForInt8 : uint8_t {};

// Decoding needs registers, so a tile has fewer rows than for other weights.
template <>
struct Tiling<Mxfp4ForFp32> {
  using Input = float;
  static constexpr int kRowCount = kRegisterCount == 32 ? 10 : 4;
  static constexpr int PanelCount(int row_count) { return std::clamp(kRowCount / row_count, 1, 4); }
};

// The decoded weights stay in registers while the loop goes over the rows, so the sums can stay in
// memory.
template <>
struct Tiling<Mxfp4ForInt8> {
  using Input = Int8Block;
  static constexpr int kRowCount = 32;
  static constexpr int PanelCount(int row_count) { return row_count <= 4 ? 4 : 1; }
};

constexpr int kVectorBytes = 4 * kLaneCount;
constexpr int kPanelBlockBytes = kMxfp4BlockSizeBytes * kPanelWidth;

HWY_INLINE Vector LoadScales(const uint8_t* from) {
#if HWY_TARGET == HWY_SCALAR
  return Splat(WidenScale(*from));
#else
  const hn::Rebind<uint8_t, decltype(kFloats)> narrow;
  const hn::RebindToSigned<decltype(kFloats)> integers;
  const auto exponents = hn::ShiftLeft<23>(hn::PromoteTo(integers, hn::LoadU(narrow, from)));
  const Vector power = hn::BitCast(kFloats, hn::Max(exponents, hn::Set(integers, 1 << 22)));
  return hn::Or(power, hn::Sub(power, power));  // Turns infinity into NaN.
#endif
}

// One panel's part of a block, in a tile.
struct PanelBlock {
  template <typename Weight>
  HWY_INLINE PanelBlock(const Tile<Weight>& tile, int panel, int block) {
    const auto* segment =
        reinterpret_cast<const uint8_t*>(tile.weights) + panel * tile.panel_stride;
    codes = segment + block * kPanelBlockBytes;
    scales = segment + tile.step_count / kMxfp4BlockSize * kPanelBlockBytes + block * kPanelWidth;
  }

  const uint8_t* codes;
  const uint8_t* scales;
};

// `segment` is [panel, row, kPanelWidth].
template <typename Weight>
HWY_INLINE void EndSegment(int row_count, int panel_count, const float* segment,
                           const Tile<Weight>& tile) {
  const Tile<Weight> end = tile;  // A copy, which the stores cannot alias.
  for (int panel = 0; panel < panel_count; ++panel) {
    for (int row = 0; row < row_count; ++row, segment += kPanelWidth) {
      EndChains(LoadPair(segment), end.ends,
                end.sums + row * end.sum_row_stride + panel * end.sum_panel_stride);
    }
  }
}

#if HWY_TARGET != HWY_SCALAR
// Builds the lookup table for a byte shuffle, with entry(code) for each 4-bit code.
template <typename Entry>
HWY_INLINE Bytes CodeTable(Entry entry) {
  alignas(16) static constexpr std::array<uint8_t, 16> kTable = [] {
    std::array<uint8_t, 16> table = {};
    for (int code = 0; code < 16; ++code) table[code] = static_cast<uint8_t>(Entry()(code));
    return table;
  }();
  static_cast<void>(entry);
  return hn::LoadDup128(kBytes, kTable.data());
}

// The low codes of a vector's bytes for half 0, and the high ones for half 1.
HWY_INLINE Bytes LoadCodes(const uint8_t* from, int half) {
  const auto both = hn::BitCast(kWords, hn::LoadU(kBytes, from));
  return hn::BitCast(
      kBytes, hn::And(half == 0 ? both : hn::ShiftRight<4>(both), hn::Set(kWords, 0x0F0F0F0F)));
}
#endif

// The unscaled codes of one of the four inputs that a vector holds. The compiler shares the work
// between the four calls.
HWY_INLINE Pair LoadCodePair(const uint8_t* vector, int input) {
#if HWY_TARGET == HWY_SCALAR
  const auto widen = [&](int output) {
    const uint8_t byte = vector[Mxfp4CodeOffset(Precision::kFp32, kPanelWidth, output, input / 2)];
    return WidenCode(byte >> input % 2 * 4 & 15);
  };
  return {Splat(widen(0)), Splat(widen(1))};
#else
  const Bytes codes = LoadCodes(vector, input % 2);
  const Bytes low = hn::TableLookupBytes(
      CodeTable([](int code) { return std::bit_cast<uint32_t>(WidenCode(code)) >> 16; }), codes);
  const Bytes high = hn::TableLookupBytes(
      CodeTable([](int code) { return std::bit_cast<uint32_t>(WidenCode(code)) >> 24; }), codes);
  return SplitBf16(hn::BitCast(kWords, input < 2 ? hn::InterleaveLower(kBytes, low, high)
                                                 : hn::InterleaveUpper(kBytes, low, high)));
#endif
}

template <int kRows, int kPanels>
HWY_NOINLINE void MultiplyTile(const Tile<Mxfp4ForFp32>& tile) {
  alignas(64) float segment[kPanels][kRows][kPanelWidth] = {};
  const float* inputs = tile.inputs;
  for (int block = 0; block < tile.step_count / kMxfp4BlockSize; ++block) {
    Pair chains[kPanels][kRows];
#pragma GCC unroll 12
    for (int i = 0; i < kPanels * kRows; ++i) chains[i / kRows][i % kRows] = {Splat(0), Splat(0)};

    const uint8_t* codes = PanelBlock(tile, 0, block).codes;
#pragma GCC unroll 1
    for (const float* end = inputs + kMxfp4BlockSize; inputs != end; inputs += 4) {
#pragma GCC unroll 4
      for (int panel = 0; panel < kPanels; ++panel) {
        const uint8_t* vector = codes + panel * tile.panel_stride;
        __builtin_prefetch(vector + tile.prefetch_distance_bytes);
#pragma GCC unroll 4
        for (int input = 0; input < 4; ++input) {
          const Pair pair = LoadCodePair(vector, input);
#pragma GCC unroll 12
          for (int row = 0; row < kRows; ++row) {
            ExtendChains(inputs[row * tile.input_stride + input], pair, chains[panel][row]);
          }
        }
      }
      codes += kVectorBytes;
    }

#pragma GCC unroll 4
    for (int panel = 0; panel < kPanels; ++panel) {
      const uint8_t* scales = PanelBlock(tile, panel, block).scales;
      __builtin_prefetch(scales + tile.prefetch_distance_bytes);
      const Pair scale = {LoadScales(scales), LoadScales(scales + kLaneCount)};
#pragma GCC unroll 12
      for (int row = 0; row < kRows; ++row) {
        float* sums = segment[panel][row];
        Store(Fma(chains[panel][row].low, scale.low, Load(sums)), sums);
        Store(Fma(chains[panel][row].high, scale.high, Load(sums + kLaneCount)), sums + kLaneCount);
      }
    }
  }
  EndSegment(kRows, kPanels, &segment[0][0][0], tile);
}

// The doubled codes of one block for one vector of outputs, ready to be multiplied by int8
// activations.
class IntegerWeights {
 public:
#if HWY_TARGET == HWY_SCALAR
  explicit IntegerWeights(const uint8_t* codes) : codes_(codes) {}

  Vector Dot(const Int8Block& input) const {
    int sum = 0;
    for (int i = 0; i < kMxfp4BlockSize; ++i) {
      const uint8_t byte = codes_[i / 8 * 2 * kVectorBytes + i % 4];
      sum += kDoubledCodes[byte >> (i & 4) & 15] * input.codes[i];
    }
    return Splat(static_cast<float>(sum));
  }

 private:
  const uint8_t* codes_;
#else
  HWY_INLINE explicit IntegerWeights(const uint8_t* codes) {
    const Bytes table = CodeTable([](int code) { return kDoubledCodes[code] + kCodeBias; });
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      biased_[i] = hn::TableLookupBytes(table, LoadCodes(codes + i / 2 * 2 * kVectorBytes, i % 2));
    }
  }

  // The 16-bit sums may wrap around on the way, but their final values fit: each is 16 products of
  // at most 12 × 127.
  HWY_INLINE Vector Dot(const Int8Block& input) const {
    auto sums = hn::BitCast(kShorts, SplatWord(input.offsets.data()));
#pragma GCC unroll 8
    for (int i = 0; i < 8; ++i) {
      sums = sums + MultiplyBytePairs(biased_[i], SplatWord(&input.codes[4 * i]));
    }
    return hn::ConvertTo(kFloats, AddShortPairs(sums));
  }

 private:
  Bytes biased_[8];  // [4 inputs of each output]
#endif
};

// Adds one block to the segment's sums, [row, kPanelWidth], for one or both of a panel's two
// vectors.
template <int kFirstVector, int kVectorCount>
HWY_INLINE void MultiplyInt8Block(PanelBlock weights, const Int8Block* input, int row_count,
                                  float* sums) {
  constexpr int kLastVector = kFirstVector + kVectorCount - 1;
  const IntegerWeights first(weights.codes + kFirstVector * kVectorBytes);
  const IntegerWeights last(weights.codes + kLastVector * kVectorBytes);
  const Vector first_scale = LoadScales(weights.scales + kFirstVector * kLaneCount);
  const Vector last_scale = LoadScales(weights.scales + kLastVector * kLaneCount);
  for (int row = 0; row < row_count; ++row, input += kSegmentBlockCount, sums += kPanelWidth) {
    float* first_sums = sums + kFirstVector * kLaneCount;
    float* last_sums = sums + kLastVector * kLaneCount;
    const Vector half_scale = Splat(input->half_scale);
    const Vector first_end = Fma(first.Dot(*input), first_scale * half_scale, Load(first_sums));
    const Vector last_end = Fma(last.Dot(*input), last_scale * half_scale, Load(last_sums));
    Store(first_end, first_sums);
    if (kVectorCount == 2) Store(last_end, last_sums);
  }
}

static HWY_NOINLINE void MultiplyTileOf(int row_count, int panel_count,
                                        const Tile<Mxfp4ForInt8>& tile) {
  alignas(64) float segment[Tiling<Mxfp4ForInt8>::kRowCount * kPanelWidth];
  for (int i = 0; i < panel_count * row_count * kPanelWidth; i += kLaneCount) {
    Store(Splat(0), segment + i);
  }
  for (int block = 0; block < tile.step_count / kMxfp4BlockSize; ++block) {
    for (int panel = 0; panel < panel_count; ++panel) {
      const PanelBlock weights(tile, panel, block);
#pragma GCC unroll 8
      for (int line = 0; line < kPanelBlockBytes; line += 64) {
        __builtin_prefetch(weights.codes + line + tile.prefetch_distance_bytes);
      }
      __builtin_prefetch(weights.scales + tile.prefetch_distance_bytes);
      float* sums = segment + panel * row_count * kPanelWidth;
      if (kRegisterCount == 32) {  // There are enough registers for both vectors.
        MultiplyInt8Block<0, 2>(weights, tile.inputs + block, row_count, sums);
      } else {
        MultiplyInt8Block<0, 1>(weights, tile.inputs + block, row_count, sums);
        MultiplyInt8Block<1, 1>(weights, tile.inputs + block, row_count, sums);
      }
    }
  }
  EndSegment(row_count, panel_count, segment, tile);
}

HWY_INLINE void QuantizeBlock(const float* input, Int8Block& block) {
  std::array<int32_t, kMxfp4BlockSize> codes;
  block.half_scale = RoundBlockToInt8(input, codes) / 2;
  std::array<int, 2> sums = {};
#pragma GCC unroll 32
  for (int i = 0; i < kMxfp4BlockSize; ++i) {
    block.codes[i] = static_cast<int8_t>(codes[i / 8 * 8 + i % 4 * 2 + i / 4 % 2]);
    sums[i / 2 % 2] += block.codes[i];
  }
  block.offsets = {static_cast<int16_t>(-kCodeBias * sums[0]),
                   static_cast<int16_t>(-kCodeBias * sums[1])};
}

inline void QuantizeKernel(const float* input, int input_count, Int8Rows output) {
  for (int block = 0; block < input_count / kMxfp4BlockSize; ++block) {
    QuantizeBlock(input + block * kMxfp4BlockSize, output.At(block));
  }
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
