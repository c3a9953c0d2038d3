#include "compute_service/numerics/operations.h"

#include <algorithm>
#include <vector>

namespace lockstep::compute {
namespace {

// segment(begin, end) is the sum over those inputs.
template <typename Segment>
float AddSegments(size_t input_count, std::optional<float> bias, std::optional<float> residual,
                  Segment segment) {
  float sum = 0;
  for (size_t begin = 0; begin < input_count; begin += kSegmentSize) {
    const float part = segment(begin, std::min(input_count, begin + kSegmentSize));
    sum = begin == 0 ? part : sum + part;
  }
  if (bias) sum += *bias;
  if (residual) sum += *residual;
  return sum;
}

float ChainIn(Precision precision, std::span<const float> a, std::span<const float> b) {
  return SumsAsTensorCores(precision) ? ChainOfSteps(FamilyOf(precision), a, b) : Chain(a, b);
}

// Returns `sum` with the block that starts at `first` taken in.
float AddBlock(Precision precision, std::span<const float> input, Mxfp4Values weights, size_t first,
               float sum) {
  input = input.subspan(first, kMxfp4BlockSize);
  const float scale = WidenScale(weights.scales[first / kMxfp4BlockSize]);
  if (precision != Precision::kInt8) {
    std::array<float, kMxfp4BlockSize> codes;
    for (int i = 0; i < kMxfp4BlockSize; ++i) codes[i] = WidenCode(weights.CodeAt(first + i));
    return std::fma(Chain(input, codes), scale, sum);
  }
  const float input_scale = Int8Scale(LargestMagnitude(input));
  int block = 0;
  for (int i = 0; i < kMxfp4BlockSize; ++i) {
    block += kDoubledCodes[weights.CodeAt(first + i)] * RoundToInt8(input[i], input_scale);
  }
  return std::fma(static_cast<float>(block), scale * (input_scale / 2), sum);
}

// Returns `sum` with the group that starts at `first` taken in, in int8.
float AddGroup(std::span<const float> input, const WeightGroup& group, size_t first, float sum) {
  const float input_scale =
      Int8Scale(LargestMagnitude(input.subspan(first - first % kMaxGroupSize, kMaxGroupSize)));
  int products = 0;
  int codes = 0;
  for (int i = 0; i < group.size; ++i) {
    const int8_t code = RoundToInt8(input[first + i], input_scale);
    products += static_cast<int>(group.codes[i]) * code;
    codes += code;
  }
  sum = std::fma(static_cast<float>(products), group.scale * input_scale, sum);
  return group.offset ? std::fma(*group.offset, input_scale * static_cast<float>(codes), sum) : sum;
}

// Positions [begin, end) lie in one block.
Softmax AttendBlock(Precision precision, const AttentionSpec& spec, int begin, int end,
                    std::span<const float> query, std::span<const float> keys,
                    std::span<const float> values, std::span<float> output) {
  const size_t size = spec.head_size;
  Softmax block;
  std::vector<float> scores;
  for (int position = begin; position < end; ++position) {
    scores.push_back(ChainIn(precision, query, keys.subspan(position * size, size)) * spec.scale);
    block.maximum = std::max(block.maximum, scores.back());
  }
  std::array<float, kRowChainCount> chains = {};
  const bool takes_steps = SumsAsTensorCores(precision);
  const int padding_count = takes_steps ? begin % FamilyOf(precision).pair_count : 0;
  std::vector<float> weights(padding_count);
  for (int position = begin; position < end; ++position) {
    weights.push_back(Exp(scores[position - begin] - block.maximum));
    chains[position % kRowChainCount] += weights.back();
  }
  std::vector<float> column(weights.size());
  for (size_t i = 0; i < size; ++i) {
    for (int position = begin; position < end; ++position) {
      const float value = values[position * size + i];
      column[padding_count + position - begin] = takes_steps ? ToValueOperand(value) : value;
    }
    output[i] = ChainIn(precision, weights, column);
  }
  block.total = FoldChains(chains);
  return block;
}

}  // namespace

float Chain(std::span<const float> a, std::span<const float> b) {
  float sum = 0;
  for (size_t i = 0; i < a.size(); ++i) sum = std::fma(a[i], b[i], sum);
  return sum;
}

float LinearOutput(Precision precision, std::span<const float> input,
                   std::span<const float> weights, std::optional<float> bias,
                   std::optional<float> residual) {
  return AddSegments(input.size(), bias, residual, [&](size_t begin, size_t end) {
    return ChainIn(precision, input.subspan(begin, end - begin),
                   weights.subspan(begin, end - begin));
  });
}

float LinearOutput(Precision precision, std::span<const float> input, Mxfp4Values weights,
                   std::optional<float> bias, std::optional<float> residual) {
  if (SumsAsTensorCores(precision)) {
    std::vector<float> widened(input.size());
    for (size_t i = 0; i < widened.size(); ++i) widened[i] = weights[i];
    return LinearOutput(precision, input, widened, bias, residual);
  }
  return AddSegments(input.size(), bias, residual, [&](size_t begin, size_t end) {
    float sum = 0;
    for (size_t first = begin; first < end; first += kMxfp4BlockSize) {
      sum = AddBlock(precision, input, weights, first, sum);
    }
    return sum;
  });
}

float LinearOutput(Precision precision, std::span<const float> input,
                   std::span<const WeightGroup> groups, std::optional<float> bias,
                   std::optional<float> residual) {
  const size_t size = groups[0].size;
  return AddSegments(input.size(), bias, residual, [&](size_t begin, size_t end) {
    float sum = 0;
    if (precision == Precision::kInt8) {
      for (size_t i = begin; i < end; i += size) sum = AddGroup(input, groups[i / size], i, sum);
    } else {
      for (size_t i = begin; i < end; ++i)
        sum = std::fma(input[i], groups[i / size][static_cast<int>(i % size)], sum);
    }
    return sum;
  });
}

void RmsNorm(std::span<const float> input, std::span<const float> weights, float epsilon,
             std::span<float> output) {
  std::array<float, kRowChainCount> chains = {};
  for (size_t i = 0; i < input.size(); ++i) {
    chains[i % kRowChainCount] = std::fma(input[i], input[i], chains[i % kRowChainCount]);
  }
  const float factor =
      InverseRootMeanSquare(FoldChains(chains), static_cast<int>(input.size()), epsilon);
  for (size_t i = 0; i < input.size(); ++i) output[i] = input[i] * factor * weights[i];
}

void RoundToKvType(KvType type, std::span<float> head) {
  const float scale = Int8Scale(LargestMagnitude(head));
  for (float& value : head) {
    if (type == KvType::kBf16) value = Widen(RoundToBf16(value));
    if (type == KvType::kInt8) value = static_cast<float>(RoundToInt8(value, scale)) * scale;
  }
}

void Attend(Precision precision, const AttentionSpec& spec, int position, std::optional<float> sink,
            std::span<const float> query, std::span<const float> keys,
            std::span<const float> values, std::span<float> output) {
  Softmax all = Softmax::Start(sink);
  std::ranges::fill(output, 0.f);
  for (int begin = spec.FirstVisiblePosition(position); begin <= position;) {
    const int end = std::min(position + 1, (begin / kAttentionBlockSize + 1) * kAttentionBlockSize);
    std::vector<float> block(spec.head_size);
    const Softmax::Factors factors =
        all.Fold(AttendBlock(precision, spec, begin, end, query, keys, values, block));
    for (int i = 0; i < spec.head_size; ++i) {
      output[i] = std::fma(block[i], factors.block, output[i] * factors.earlier);
    }
    begin = end;
  }
  for (float& value : output) value /= all.total;
}

}  // namespace lockstep::compute
