// The kernels that work along one row. What is left after the last whole vector goes through the
// scalar definition.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

inline float SumOfSquares(const float* input, int size) {
  const int whole = size - size % kLaneCount;
  std::array<float, kRowChainCount> chains = {};
  for (int i = 0; i < whole; i += kLaneCount) {
    float* chain = chains.data() + i % kRowChainCount;
    Store(Fma(Load(input + i), Load(input + i), Load(chain)), chain);
  }
  for (int i = whole; i < size; ++i) {
    chains[i % kRowChainCount] = std::fma(input[i], input[i], chains[i % kRowChainCount]);
  }
  return FoldChains(chains);
}

inline void RmsNormKernel(const float* input, const NormWeights& norm, float* output) {
  const int size = norm.size;
  const int whole = size - size % kLaneCount;
  const float factor = InverseRootMeanSquare(SumOfSquares(input, size), size, norm.epsilon);
  for (int i = 0; i < whole; i += kLaneCount) {
    Store(Load(input + i) * Splat(factor) * Load(norm.scales + i), output + i);
  }
  for (int i = whole; i < size; ++i) output[i] = input[i] * factor * norm.scales[i];
}

inline void RotateKernel(const float* rope_row, int head_size, float* head) {
  const int half = head_size / 2;
  int i = 0;
  for (; i + kLaneCount <= half; i += kLaneCount) {
    const Vector cosine = Load(rope_row + i);
    const Vector sine = Load(rope_row + half + i);
    const Vector first = Load(head + i);
    const Vector second = Load(head + half + i);
    Store(first * cosine - second * sine, head + i);
    Store(second * cosine + first * sine, head + half + i);
  }
  for (; i < half; ++i) Rotate(rope_row[i], rope_row[half + i], head[i], head[half + i]);
}

// x times the sigmoid of `argument`.
HWY_INLINE Vector SwishOfLanes(Vector x, Vector argument) {
  return x / (Splat(1) + ExpOfLanes(hn::Neg(argument)));
}

HWY_INLINE Vector GeluOfLanes(Vector x) {
  return SwishOfLanes(x, x * Fma(x * x, Splat(kGeluCubic), Splat(kGeluLinear)));
}

HWY_INLINE Vector CapOfLanes(Vector logit, float cap) {
  const Vector tanh = Splat(1) - Splat(2) / (Splat(1) + ExpOfLanes(logit * Splat(2 / cap)));
  return Fma(logit, Splat(0), Splat(cap) * tanh);
}

HWY_INLINE Vector ApplyToLanes(const Elementwise& function, Vector x, Vector y) {
  switch (function.kind) {
    case Elementwise::Kind::kScale:
      return x * Splat(function.factor);
    case Elementwise::Kind::kAdd:
      return Fma(y, Splat(function.factor), x) * Splat(function.sum_factor);
    case Elementwise::Kind::kMultiply:
      return x * y;
    case Elementwise::Kind::kSigmoidGate:
      return x * SwishOfLanes(Splat(1), y);
    case Elementwise::Kind::kSiluGate:
      return x * SwishOfLanes(y, y);
    case Elementwise::Kind::kGeluGate:
      return x * GeluOfLanes(y);
    case Elementwise::Kind::kCap:
      break;
  }
  return CapOfLanes(x, function.factor);
}

inline void ApplyKernel(const Elementwise& given, const float* x, std::span<const float> y,
                        std::span<float> output) {
  const Elementwise function = given;  // A copy, which the stores cannot alias.
  const bool is_shared = y.size() == 1;
  size_t i = 0;
  for (; i + kLaneCount <= output.size(); i += kLaneCount) {
    Store(ApplyToLanes(function, Load(x + i), is_shared ? Splat(y[0]) : Load(&y[i])), &output[i]);
  }
  for (; i < output.size(); ++i) output[i] = function.Of(x[i], y[is_shared ? 0 : i]);
}

HWY_INLINE Vector ClampedGateOfLanes(Vector gate, Vector up, GateClamp clamp) {
  const Vector limit = Splat(clamp.limit);
  // Comparisons, since Min and Max may lose a NaN.
  gate = hn::IfThenElse(gate > limit, limit, gate);
  up = hn::IfThenElse(up > limit, limit, hn::IfThenElse(up < hn::Neg(limit), hn::Neg(limit), up));
  return gate / (Splat(1) + ExpOfLanes(Splat(-clamp.slope) * gate)) * (up + Splat(1));
}

inline void GateKernel(const GateSpec& spec, float* gate, const float* up, int count) {
  int i = 0;
  for (; i + kLaneCount <= count; i += kLaneCount) {
    const Vector value = Load(gate + i);
    Store(spec.clamp
              ? ClampedGateOfLanes(value, Load(up + i), *spec.clamp)
              : (spec.is_gelu ? GeluOfLanes(value) : SwishOfLanes(value, value)) * Load(up + i),
          gate + i);
  }
  for (; i < count; ++i) gate[i] = spec.Of(gate[i], up[i]);
}

inline void MixKernel(Tensor outputs, std::span<const int> rows, const float* weights,
                      float* residual) {
  int i = 0;
  for (; i + kLaneCount <= outputs.column_count; i += kLaneCount) {
    Vector sum = Splat(0);
    for (size_t choice = 0; choice < rows.size(); ++choice) {
      sum = Fma(Splat(weights[choice]), Load(outputs.row(rows[choice]) + i), sum);
    }
    Store(sum + Load(residual + i), residual + i);
  }
  for (; i < outputs.column_count; ++i) {
    float sum = 0;
    for (size_t choice = 0; choice < rows.size(); ++choice) {
      sum = std::fma(weights[choice], outputs.row(rows[choice])[i], sum);
    }
    residual[i] += sum;
  }
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
