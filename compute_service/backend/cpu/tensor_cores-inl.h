// Emulates chains of tensor-core steps (numerics/tensor_cores.h) for a panel's outputs, with one
// output in each SIMD lane.
//
// A step first finds its greatest exponent, using 16-bit lanes that cover both halves of a BF16
// panel at once. It then scales each product so that converting it to an integer truncates it at
// the right bit, and adds the integers. A zero needs no special case: its exponent field is 0, so
// its pair's exponent is below that of any other pair. Integers cannot carry NaN, so NaN is
// detected separately and added at the end.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

constexpr hn::RebindToSigned<decltype(kFloats)> kSigned;
using Signed = hn::Vec<decltype(kSigned)>;

constexpr uint32_t kBothExponents = 0x7F807F80;
// Below that of any product of operands, and high enough for 2^(F - E) to be finite.
constexpr uint32_t kLeastExponents = (2 * 127 - 88) * 0x800080;

HWY_INLINE Words WordsOf(Vector vector) { return hn::BitCast(kWords, vector); }
HWY_INLINE Vector FloatsOf(Words words) { return hn::BitCast(kFloats, words); }

// The unsigned maximum of each 16-bit half of each word.
HWY_INLINE Words MaxOfHalves(Words a, Words b) {
#if HWY_TARGET == HWY_SCALAR
  return hn::Set(kWords, std::max(a.raw & 0xFFFF, b.raw & 0xFFFF) |
                             std::max(a.raw & 0xFFFF0000, b.raw & 0xFFFF0000));
#else
  const hn::Repartition<uint16_t, decltype(kFloats)> halves;
  return hn::BitCast(kWords, hn::Max(hn::BitCast(halves, a), hn::BitCast(halves, b)));
#endif
}

// Truncates toward zero. On x86, Highway's own conversion spends three more instructions on
// saturating.
HWY_INLINE Words CutToIntegers(Vector vector) {
#if HWY_TARGET == HWY_AVX3
  return Words{_mm512_cvttps_epi32(vector.raw)};
#elif HWY_TARGET == HWY_AVX2
  return Words{_mm256_cvttps_epi32(vector.raw)};
#else
  return hn::BitCast(kWords, hn::ConvertTo(kSigned, hn::IfThenElseZero(vector == vector, vector)));
#endif
}

// The sum of two integers, truncated toward zero to FP32.
template <int kPairCount>
HWY_INLINE Vector CutSum(Words a, Words b) {
  if constexpr (kPairCount <= 8) {
    const Signed total = hn::BitCast(kSigned, a + b);
    const Vector nearest = hn::ConvertTo(kFloats, total);
    const auto is_over = hn::Abs(hn::BitCast(kSigned, CutToIntegers(nearest))) > hn::Abs(total);
    return FloatsOf(WordsOf(nearest) + hn::BitCast(kWords, hn::VecFromMask(kSigned, is_over)));
  } else {
    // This sum can pass 31 bits, so it is formed in two parts that FP32 holds exactly.
    const Signed left = hn::BitCast(kSigned, a);
    const Signed right = hn::BitCast(kSigned, b);
    const Signed low_bits = hn::Set(kSigned, 255);
    const Vector high =
        hn::ConvertTo(kFloats, hn::ShiftRight<8>(left) + hn::ShiftRight<8>(right)) * Splat(256);
    const Vector low = hn::ConvertTo(kFloats, hn::And(left, low_bits) + hn::And(right, low_bits));
    const Vector nearest = high + low;
    const auto is_over = (high - nearest + low) * nearest < Splat(0);
    return FloatsOf(WordsOf(nearest) + WordsOf(hn::VecFromMask(kFloats, is_over)));
  }
}

// One vector of chains within a step.
template <Precision kPrecision>
class StepSum {
 public:
  // `exponents` holds the greatest sum of a pair's exponent fields, at the bit position of FP32's
  // exponent.
  HWY_INLINE StepSum(Vector chains, Words exponents) : chains_(chains) {
    const Words own = hn::And(WordsOf(chains), hn::Set(kWords, 0x7F800000));
    const Words greatest = hn::Max(own, exponents - hn::Set(kWords, 127 << 23));
    scale_ = FloatsOf(hn::Set(kWords, (2 * 127U << 23) + kShift) - greatest);
    unit_ = FloatsOf(greatest - hn::Set(kWords, kShift));
  }

  HWY_INLINE void Add(Vector products) { total_ = total_ + CutToIntegers(products * scale_); }

  HWY_INLINE Vector End() const {
    return CutSum<FamilyOf(kPrecision).pair_count>(total_, CutToIntegers(chains_ * scale_)) * unit_;
  }

 private:
  static constexpr uint32_t kShift = FamilyOf(kPrecision).fraction_bit_count << 23;

  Vector chains_;
  Vector scale_;
  Vector unit_;
  Words total_ = hn::Zero(kWords);
};

// Some rows' inputs as operands, in a thread's scratch memory.
struct OperandRows {
  // The rest of the last group is zeros.
  void Set(int row, const float* inputs, int count) {
    Vector nans = Splat(0);
    for (int first = 0; first < count; first += OperandGroup::kSize) {
      OperandGroup& group = groups[first / OperandGroup::kSize * row_count + row];
      const float* source = inputs + first;
      if (count - first < OperandGroup::kSize) {
        group.values = {};
        std::copy_n(source, count - first, group.values.begin());
        source = group.values.data();
      }
      for (int i = 0; i < OperandGroup::kSize; i += kLaneCount) {
        const Vector value = Load(source + i);
        const Words bits =
            WordsOf(hn::IfThenZeroElse(hn::Abs(value) < Splat(kLeastOperand), value));
        const Words odd = hn::And(hn::ShiftRight<16>(bits), hn::Set(kWords, 1));
        const Vector operand = hn::IfThenElse(hn::Abs(value) <= Splat(kGreatestOperand),
                                              SplitBf16(bits + odd + hn::Set(kWords, 0x7FFF)).high,
                                              Splat(std::numeric_limits<float>::quiet_NaN()));
        const Words both = hn::Or(WordsOf(operand), hn::ShiftRight<16>(WordsOf(operand)));
        Store(operand, &group.values[i]);
        hn::StoreU(hn::And(both, hn::Set(kWords, kBothExponents)), kWords, &group.exponents[i]);
        nans = Fma(operand, Splat(0), nans);
      }
    }
    row_nans[row] = hn::GetLane(hn::SumOfLanes(kFloats, nans));
  }

  OperandGroup* groups;  // [group, row]
  int row_count;
  std::array<float, kLinearTaskRowCount> row_nans;  // NaN if the row has one, or else +0.
};

// The other operands: for each input, kPanelWidth numbers that SplitBf16 takes apart.
struct OperandPanel {
  const Bf16* weights;
  size_t input_stride;
  int input_count;
};

// `sums` is [row, kPanelWidth].
template <Precision kPrecision>
HWY_NOINLINE void ChainStepsIn(const OperandRows& rows, OperandPanel panel, float* sums) {
  constexpr int kPairCount = FamilyOf(kPrecision).pair_count;
  const int row_count = rows.row_count;
  std::fill_n(sums, row_count * kPanelWidth, 0.f);
  Words greatest_weights = hn::Zero(kWords);
  for (int first = 0; first < panel.input_count; first += kPairCount) {
    Pair weights[kPairCount];
    Words exponents[kPairCount];
#pragma GCC unroll 16
    for (int i = 0; i < kPairCount; ++i) {
      const Bf16* source = panel.weights + (first + i) * panel.input_stride;
      __builtin_prefetch(source + 1024);
      Words both = hn::Zero(kWords);
      if (first + i < panel.input_count)
        both = hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(source));
      weights[i] = SplitBf16(both);
      exponents[i] = hn::And(both, hn::Set(kWords, kBothExponents));
      greatest_weights = MaxOfHalves(greatest_weights, exponents[i]);
    }
    const OperandGroup* group = rows.groups + first / OperandGroup::kSize * row_count;
    const int offset = first % OperandGroup::kSize;
    for (float* chains = sums; chains != sums + row_count * kPanelWidth;
         chains += kPanelWidth, ++group) {
      Words greatest = hn::Set(kWords, kLeastExponents);
#pragma GCC unroll 16
      for (int i = 0; i < kPairCount; ++i) {
        greatest =
            MaxOfHalves(greatest, exponents[i] + hn::Set(kWords, group->exponents[offset + i]));
      }
      const Pair halves = SplitBf16(greatest);
      StepSum<kPrecision> low(Load(chains), WordsOf(halves.low));
      StepSum<kPrecision> high(Load(chains + kLaneCount), WordsOf(halves.high));
#pragma GCC unroll 4
      for (int i = 0; i < kPairCount; ++i) {
        const Vector input = Splat(group->values[offset + i]);
        low.Add(input * weights[i].low);
        high.Add(input * weights[i].high);
      }
      EndChains({low.End(), high.End()}, ChainEnds::kStore, chains);
    }
  }
  // The exponent bits of a NaN, taken alone, read as infinity, and infinity times zero is NaN.
  const Pair greatest = SplitBf16(greatest_weights);
  for (int row = 0; row < row_count; ++row) {
    const Vector nan = Splat(rows.row_nans[row]);
    EndChains({Fma(greatest.low, Splat(0), nan), Fma(greatest.high, Splat(0), nan)},
              ChainEnds::kAdd, sums + row * kPanelWidth);
  }
}

inline void ChainSteps(Precision precision, const OperandRows& rows, OperandPanel panel,
                       float* sums) {
  if (precision == Precision::kBf16Hopper) {
    return ChainStepsIn<Precision::kBf16Hopper>(rows, panel, sums);
  }
  ChainStepsIn<Precision::kBf16Ampere>(rows, panel, sums);
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
