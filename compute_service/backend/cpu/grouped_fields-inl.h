// Reads the codes, scales and shifts of group-quantized weights from their panels
// (backend/grouped_panels.h), one output in each SIMD lane.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

constexpr int kPanelWordBytes = sizeof(uint32_t) * kPanelWidth;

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

// One byte of each lane's quad, as a number in E4M3.
HWY_INLINE Vector WidenFp8Byte(Words quad, int byte) {
  // The sign stays on top, and the other bits become the lowest of the exponent and the highest of
  // the fraction. The product then corrects the exponent's bias.
  const Integers moved =
      hn::ShiftRight<4>(hn::BitCast(kIntegers, hn::ShiftLeftSame(quad, 24 - 8 * byte)));
  const Words bits = hn::And(hn::BitCast(kWords, moved), hn::Set(kWords, 0x87F00000));
  return hn::BitCast(kFloats, bits) * Splat(0x1p120f);
}

// The bits of a segment's 16-bit number `index`, for one of the panel's two vectors.
HWY_INLINE Words LoadHalves(const uint8_t* segment, int index, int vector) {
  const hn::Rebind<uint16_t, decltype(kFloats)> halves;
  const auto* first = reinterpret_cast<const uint16_t*>(segment) + index * kPanelWidth;
  return hn::PromoteTo(kWords, hn::LoadU(halves, first + vector * kLaneCount));
}

// Number `index` of a segment, which is a scale or a shift, for all outputs.
HWY_INLINE Pair LoadNumbers(NumberType type, const uint8_t* segment, int index) {
  if (type == NumberType::kFp16) {
    return LoadPair(reinterpret_cast<const Fp16*>(segment) + index * kPanelWidth);
  }
  if (type == NumberType::kFp32) {
    return LoadPair(reinterpret_cast<const float*>(segment) + index * kPanelWidth);
  }
  return {SplitBf16(LoadHalves(segment, index, 0)).low,
          SplitBf16(LoadHalves(segment, index, 1)).low};
}

// The scales and shifts of one segment of a panel.
struct alignas(64) GroupScales {
  float scales[16][kPanelWidth];  // [group, output]
  float shifts[16][kPanelWidth];
};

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

// For GGUF's formats with steps, in which a segment is one block.
template <NumberType kType>
HWY_INLINE void LoadSteppedScales(const uint8_t* segment, GroupScales& groups) {
  static constexpr GroupCoding kCoding = FormatOf(kType).coding;
  static constexpr GroupedLayout kLayout(FormatOf(kType));
  constexpr int kKindCount = kCoding.kind_count();
#pragma GCC unroll 2
  for (int kind = 0; kind < kKindCount; ++kind) {
    auto& values = kind == 0 ? groups.scales : groups.shifts;
    const Pair pair = LoadNumbers(kCoding.scale_type, segment, kind);
    for (int vector = 0; vector < 2; ++vector) {
      const Vector unit =
          (vector == 0 ? pair.low : pair.high) * Splat(kind == 0 ? kCoding.step_size : -1);
      const uint8_t* words = segment + kLayout.steps_word * kPanelWordBytes + vector * kVectorBytes;
#pragma GCC unroll 4
      for (int first = 0; first < kLayout.group_count; first += 4) {
        constexpr int kBitCount = kLayout.has_folded_steps ? 4 : kCoding.step_bit_count;
        Words quad = LoadQuad<kBitCount, kLayout.step_quad_count>(
            words, (kind * kLayout.group_count + first) / 4);
        if (kLayout.has_folded_steps) {  // As UnfoldSteps.
          const Words half = LoadHalves(segment, 1, vector);
          const Words plane =
              hn::ShiftLeftSame(hn::Or(half, hn::ShiftLeft<12>(half)), 4 - first / 2);
          quad = hn::Or(quad, hn::And(plane, hn::Set(kWords, 0x30303030)));
        }
#pragma GCC unroll 4
        for (int byte = 0; byte < 4; ++byte) {
          Store(unit * WidenByte(quad, byte, kind == 0 ? kCoding.zero_step : 0),
                values[first + byte] + vector * kLaneCount);
        }
      }
    }
  }
}

// Gives each group its block's numbers.
HWY_INLINE void LoadBlockScales(const GroupCoding& coding, const GroupedLayout& layout,
                                const uint8_t* segment, GroupScales& groups) {
  const int block_shift = std::countr_zero<uint32_t>(layout.group_count) -
                          std::countr_zero<uint32_t>(layout.scale_count);
  for (int kind = 0; kind < coding.kind_count(); ++kind) {
    auto& values = kind == 0 ? groups.scales : groups.shifts;
    for (int group = 0; group < layout.group_count; ++group) {
      const Pair pair = LoadNumbers(coding.scale_type, segment,
                                    kind * layout.scale_count + (group >> block_shift));
      Store(pair.low, values[group]);
      Store(pair.high, values[group] + kLaneCount);
    }
  }
}

// Turns the blocks' scales into the groups', as ScaleFromFp8Step does.
HWY_INLINE void ApplyFp8Steps(const GroupCoding& coding, const uint8_t* steps,
                              GroupScales& groups) {
  for (int lane = 0; lane < kPanelWidth; lane += kLaneCount) {
#pragma GCC unroll 16
    for (int group = 0; group < 16; ++group) {
      const Vector step =
          WidenFp8Byte(LoadQuad<8, 4>(steps + sizeof(uint32_t) * lane, group / 4), group % 4);
      float* own = groups.scales[group] + lane;
      Store((coding.divides_steps ? step / Load(own) : step * Load(own)) * Splat(coding.step_size),
            own);
    }
  }
}

// `coding` and `layout` are the matrix's own. Those of GGUF's formats are also known at compile
// time.
template <NumberType kType>
HWY_NOINLINE void LoadGroupScales(const GroupCoding& coding, const GroupedLayout& layout,
                                  const uint8_t* segment, GroupScales& groups) {
  static constexpr WeightFormat kFormat = FormatOf(kType);
  static constexpr GroupedLayout kLayout(kFormat);
  if constexpr (kFormat.gguf_id < 0) {
    LoadBlockScales(coding, layout, segment, groups);
    if (kFormat.coding.has_fp8_steps) {
      ApplyFp8Steps(coding, segment + layout.steps_word * kPanelWordBytes, groups);
    }
  } else if constexpr (kFormat.coding.step_bit_count == 0) {
    LoadBlockScales(kFormat.coding, kLayout, segment, groups);
  } else {
    LoadSteppedScales<kType>(segment, groups);
  }
}

// The first format whose groups are multiplied as those of `type` are. Formats that differ only in
// how they store their scales share their kernels.
constexpr NumberType FirstTypeWithCodesOf(NumberType type) {
  const auto codes_of = [](NumberType each) {
    const GroupCoding coding = FormatOf(each).coding;
    return std::tuple(coding.code_bit_count, coding.zero_point, coding.levels, coding.has_fp8_codes,
                      coding.group_size, coding.shift);
  };
  NumberType first = kFirstGroupedType;
  while (codes_of(first) != codes_of(type)) first = NumberType{static_cast<int>(first) + 1};
  return first;
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
