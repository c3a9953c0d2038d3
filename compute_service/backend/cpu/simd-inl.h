// Vectors of FP32 and the few things that all kernels do with them.
// Like every -inl.h here, it is part of kernels.cc and is included once for each instruction set.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

constexpr hn::ScalableTag<float> kFloats;
constexpr hn::ScalableTag<uint32_t> kWords;
using Vector = hn::Vec<decltype(kFloats)>;
using Words = hn::Vec<decltype(kWords)>;

constexpr int kLaneCount = static_cast<int>(hn::MaxLanes(kFloats));
constexpr int kPanelWidth = 2 * kLaneCount;
constexpr int kRegisterCount = HWY_TARGET == HWY_AVX3 || HWY_TARGET == HWY_NEON ? 32 : 16;

HWY_INLINE Vector Splat(float value) { return hn::Set(kFloats, value); }
HWY_INLINE Vector Load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void Store(Vector vector, float* to) { hn::StoreU(vector, kFloats, to); }
HWY_INLINE float Largest(Vector vector) { return hn::GetLane(hn::MaxOfLanes(kFloats, vector)); }

HWY_INLINE Vector Fma(Vector a, Vector b, Vector c) {
#if HWY_TARGET == HWY_SCALAR
  // Highway's scalar MulAdd would round twice.
  return Splat(std::fma(hn::GetLane(a), hn::GetLane(b), hn::GetLane(c)));
#else
  return hn::MulAdd(a, b, c);
#endif
}

// One input's weights for a panel's outputs.
struct Pair {
  Vector low;
  Vector high;
};

HWY_INLINE Pair LoadPair(const float* from) { return {Load(from), Load(from + kLaneCount)}; }

HWY_INLINE Pair SplitBf16(Words both) {
  return {hn::BitCast(kFloats, hn::ShiftLeft<16>(both)),
          hn::BitCast(kFloats, hn::And(both, hn::Set(kWords, 0xFFFF0000)))};
}

HWY_INLINE Pair LoadPair(const Bf16* from) {
  return SplitBf16(hn::LoadU(kWords, reinterpret_cast<const uint32_t*>(from)));
}

HWY_INLINE Pair LoadPair(const Fp16* from) {
#if HWY_TARGET == HWY_SCALAR
  return {Splat(Widen(from[0])), Splat(Widen(from[1]))};  // PromoteTo loses infinity and NaN.
#else
  const hn::Rebind<hwy::float16_t, decltype(kFloats)> halves;
  const auto* first = reinterpret_cast<const hwy::float16_t*>(from);
  return {hn::PromoteTo(kFloats, hn::LoadU(halves, first)),
          hn::PromoteTo(kFloats, hn::LoadU(halves, first + kLaneCount))};
#endif
}

HWY_INLINE Pair LoadPair(const int8_t* from) {
  const hn::Rebind<int8_t, decltype(kFloats)> codes;
  const hn::RebindToSigned<decltype(kFloats)> integers;
  return {hn::ConvertTo(kFloats, hn::PromoteTo(integers, hn::LoadU(codes, from))),
          hn::ConvertTo(kFloats, hn::PromoteTo(integers, hn::LoadU(codes, from + kLaneCount)))};
}

HWY_INLINE Vector ExpOfLanes(Vector x) {
  namespace c = exp_constants;
  const Vector rounded = Fma(x, Splat(c::kLog2E), Splat(c::kRounder));
  const Vector minus_n = Splat(c::kRounder) - rounded;
  const Vector r = Fma(minus_n, Splat(c::kLn2Low), Fma(minus_n, Splat(c::kLn2High), x));
  Vector series = Splat(c::kSeries[0]);
#pragma GCC unroll 8
  for (size_t i = 1; i < c::kSeries.size(); ++i) series = Fma(series, r, Splat(c::kSeries[i]));
  const Vector power = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, rounded)));
  const Vector result = hn::IfThenZeroElse(x < Splat(c::kLowest), series * power);
  return hn::IfThenElse(x > Splat(c::kHighest), Splat(kInfinity), result);
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
