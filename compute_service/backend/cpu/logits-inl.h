// The kernels that scan a row of logits. What is left after the last whole vector goes through the
// scalar definition.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

// The mask bits for the vector of tokens that starts at `first`, a multiple of kLaneCount.
HWY_INLINE auto AllowedLanes(const uint32_t* words, int first) {
  static constexpr std::array<uint32_t, 16> kBits = [] {
    std::array<uint32_t, 16> bits = {};
    for (int lane = 0; lane < 16; ++lane) bits[lane] = 1U << lane;
    return bits;
  }();
  return hn::RebindMask(kFloats, hn::TestBit(hn::Set(kWords, words[first / 32] >> first % 32),
                                             hn::LoadU(kWords, kBits.data())));
}

inline float MaskLogitsKernel(float* logits, const TokenMask& mask) {
  const uint32_t* words = mask.words().data();
  const int count = mask.token_count();
  Vector largest = Splat(-kInfinity);
  Vector poison = Splat(0);  // x - x is 0 for a finite x, and NaN for any other.
  int i = 0;
  for (; i + kLaneCount <= count; i += kLaneCount) {
    const auto allowed = AllowedLanes(words, i);
    const Vector logit = hn::IfThenElse(allowed, Load(logits + i), Splat(-kInfinity));
    poison = hn::Or(poison, hn::IfThenElseZero(allowed, hn::Sub(logit, logit)));
    largest = hn::Max(largest, logit);
    Store(logit, logits + i);
  }
  bool finite = hn::AllTrue(kFloats, poison == Splat(0));
  float maximum = Largest(largest);
  for (; i < count; ++i) {
    finite = finite && (!mask.Allows(i) || std::isfinite(logits[i]));
    if (!mask.Allows(i)) logits[i] = -kInfinity;
    maximum = std::max(maximum, logits[i]);
  }
  return finite ? maximum : std::numeric_limits<float>::quiet_NaN();
}

inline int64_t MassAboveKernel(std::span<const float> logits, float maximum, float temperature,
                               float floor) {
  int64_t total = 0;
  size_t i = 0;
  for (; i + kLaneCount <= logits.size(); i += kLaneCount) {
    const Vector logit = Load(&logits[i]);
    const auto counted = logit > Splat(floor);
    if (hn::AllFalse(kFloats, counted)) continue;
    std::array<float, kLaneCount> weights;
    Store(hn::IfThenElseZero(counted, ExpOfLanes((logit - Splat(maximum)) / Splat(temperature))),
          weights.data());
#pragma GCC unroll 16
    for (const float weight : weights) total += Mass(weight);
  }
  for (; i < logits.size(); ++i) {
    if (logits[i] > floor) total += Mass(Exp((logits[i] - maximum) / temperature));
  }
  return total;
}

inline int CountBelowKernel(std::span<const float> values, float floor) {
  size_t i = 0;
  while (i + kLaneCount <= values.size() && hn::AllTrue(kFloats, Load(&values[i]) < Splat(floor))) {
    i += kLaneCount;
  }
  while (i < values.size() && values[i] < floor) ++i;
  return static_cast<int>(i);
}

inline float BoundLogitsKernel(float* estimates, const ErrorBounds& bounds, float input_length,
                               const TokenMask& mask) {
  const uint32_t* words = mask.words().data();
  Vector floors = Splat(-kInfinity);
  int i = 0;
  for (; i + kLaneCount <= mask.token_count(); i += kLaneCount) {
    Vector estimate = Load(estimates + i);
    if (bounds.scales != nullptr) estimate = estimate * Load(bounds.scales + i);
    const Vector error = Load(bounds.radii + i) * Splat(input_length) + Splat(Interval::kSlack);
    Vector low = estimate - error;
    Vector high = estimate + error;
    if (const float cap = bounds.logit_cap; cap != 0) {
      low = CapOfLanes(low, cap) - Splat(cap * Interval::kCapSlack);
      high = CapOfLanes(high, cap) + Splat(cap * Interval::kCapSlack);
    }
    const auto counts = hn::And(AllowedLanes(words, i), low < Splat(kInfinity));
    floors = hn::Max(floors, hn::IfThenElse(counts, low, Splat(-kInfinity)));
    Store(high, estimates + i);
  }
  float floor = Largest(floors);
  for (; i < mask.token_count(); ++i) {
    const float scale = bounds.scales != nullptr ? bounds.scales[i] : 1;
    const Interval interval(estimates[i] * scale, bounds.radii[i], input_length, bounds.logit_cap);
    if (mask.Allows(i) && interval.low < kInfinity) floor = std::max(floor, interval.low);
    estimates[i] = interval.high;
  }
  return floor;
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
