// What the kernels of the int8 precision share: rounding activations, and products of bytes. The
// packaged version of Highway has none of those products.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

constexpr hn::Repartition<uint8_t, decltype(kFloats)> kBytes;
constexpr hn::RebindToSigned<decltype(kFloats)> kIntegers;
using Integers = hn::Vec<decltype(kIntegers)>;

HWY_INLINE Words SplatWord(const void* from) {
  uint32_t word = 0;
  std::memcpy(&word, from, sizeof word);
  return hn::Set(kWords, word);
}

// Rounds 32 inputs, and returns their scale. Each code is the lowest byte of its word.
HWY_INLINE float RoundBlockToInt8(const float* input, std::array<int32_t, kMxfp4BlockSize>& codes) {
  // Like LargestMagnitude, this compares the floats' bits as integers.
  auto largest = hn::Zero(kIntegers);
#pragma GCC unroll 4
  for (int i = 0; i < kMxfp4BlockSize; i += kLaneCount) {
    largest = hn::Max(largest, hn::BitCast(kIntegers, hn::Abs(Load(input + i))));
  }
  const float scale =
      Int8Scale(std::bit_cast<float>(hn::GetLane(hn::MaxOfLanes(kIntegers, largest))));
  if (!HasInt8Codes(scale)) {
    codes = {};
    return scale;
  }
#pragma GCC unroll 4
  for (int i = 0; i < kMxfp4BlockSize; i += kLaneCount) {
    const Vector code = hn::Max(hn::Min(Load(input + i) / Splat(scale), Splat(127)), Splat(-127));
    // As RoundToEven; the integer is then in the low bits.
    hn::StoreU(hn::BitCast(kIntegers, code + Splat(kIntegerRounder)), kIntegers, &codes[i]);
  }
  return scale;
}

#if HWY_TARGET != HWY_SCALAR
constexpr hn::Repartition<int16_t, decltype(kFloats)> kShorts;
using Bytes = hn::Vec<decltype(kBytes)>;
using Shorts = hn::Vec<decltype(kShorts)>;

// Returns the same sums, but keeps the compiler from regrouping the additions that led to them. It
// would hold every product in a register of its own, and run out.
template <typename Sums>
HWY_INLINE Sums Settled(Sums sums) {
  auto raw = sums.raw;
#if HWY_TARGET == HWY_NEON
  asm volatile("" : "+w"(raw));
#else
  asm volatile("" : "+v"(raw));
#endif
  return Sums{raw};
}
#endif

// MultiplyBytePairs adds the products of neighbouring bytes in 16 bits. The weights must be below
// 128. AddShortPairs adds neighbouring results in 32 bits, and multiplies them by `factor`.
//
// AddDotProducts adds each lane's four products to `sums` in one instruction, which not every
// processor of an instruction set has: see Kernels::has_dot_products. It is written in assembly so
// that the kernels need not be compiled for another target. Its weights are unsigned on x86 and
// signed on ARM.
#if HWY_TARGET == HWY_AVX3
HWY_INLINE Shorts MultiplyBytePairs(Bytes weights, Words inputs) {
  return Shorts{_mm512_maddubs_epi16(weights.raw, inputs.raw)};
}
HWY_INLINE Integers AddShortPairs(Shorts sums, int16_t factor = 1) {
  return Integers{_mm512_madd_epi16(sums.raw, _mm512_set1_epi16(factor))};
}
HWY_INLINE Integers AddDotProducts(Integers sums, Words weights, Words inputs) {
  auto raw = sums.raw;
  asm("vpdpbusd %2, %1, %0" : "+v"(raw) : "v"(weights.raw), "v"(inputs.raw));
  return Integers{raw};
}
#elif HWY_TARGET == HWY_AVX2
HWY_INLINE Shorts MultiplyBytePairs(Bytes weights, Words inputs) {
  return Shorts{_mm256_maddubs_epi16(weights.raw, inputs.raw)};
}
HWY_INLINE Integers AddShortPairs(Shorts sums, int16_t factor = 1) {
  return Integers{_mm256_madd_epi16(sums.raw, _mm256_set1_epi16(factor))};
}
HWY_INLINE Integers AddDotProducts(Integers sums, Words weights, Words inputs) {
  auto raw = sums.raw;
  asm("%{vex%} vpdpbusd %2, %1, %0" : "+x"(raw) : "x"(weights.raw), "x"(inputs.raw));
  return Integers{raw};
}
#elif HWY_TARGET == HWY_NEON
HWY_INLINE Shorts MultiplyBytePairs(Bytes weights, Words inputs) {
  const int8x16_t left = vreinterpretq_s8_u8(weights.raw);
  const int8x16_t right = vreinterpretq_s8_u32(inputs.raw);
  return Shorts(
      vpaddq_s16(vmull_s8(vget_low_s8(left), vget_low_s8(right)), vmull_high_s8(left, right)));
}
HWY_INLINE Integers AddShortPairs(Shorts sums, int16_t factor = 1) {
  return Integers(vmulq_n_s32(vpaddlq_s16(sums.raw), factor));
}
HWY_INLINE Integers AddDotProducts(Integers sums, Words weights, Words inputs) {
  auto raw = sums.raw;
  asm(".arch armv8.2-a+crypto+dotprod\n\tsdot %0.4s, %1.16b, %2.16b"
      : "+w"(raw)
      : "w"(weights.raw), "w"(inputs.raw));
  return Integers(raw);
}
#else
HWY_INLINE Integers AddDotProducts(Integers sums, Words weights, Words inputs) {
  const auto left = std::bit_cast<std::array<uint8_t, 4> >(weights.raw);
  const auto right = std::bit_cast<std::array<int8_t, 4> >(inputs.raw);
  return Integers(sums.raw + left[0] * right[0] + left[1] * right[1] + left[2] * right[2] +
                  left[3] * right[3]);
}
#endif

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
