#include "compute_service/model/weights.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include "common/base/hash.h"
#include "compute_service/backend/operand_weights.h"
#include "compute_service/numerics/estimates.h"

namespace lockstep::compute {
namespace {

int64_t RowCountOf(const StoredMatrix& matrix) {
  return int64_t{matrix.shape.output_count} * matrix.shape.expert_count.value_or(1);
}

// Reorders each group so that its even elements come before its odd elements.
std::vector<float> Deinterleaved(std::span<const float> values, size_t group_size) {
  std::vector<float> apart(values.size());
  for (size_t i = 0; i < values.size(); ++i) apart[i] = values[InterleavedIndex(i, group_size)];
  return apart;
}

bool Overflows(Precision precision, float value) { return std::isinf(RoundTo(precision, value)); }

// The type in which the weights are held. Only FP16 has a range that weights could overflow.
absl::StatusOr<NumberType> TypeFor(Precision precision, const StoredLinear& stored) {
  const NumberType stored_type = stored.weights[0].values.type;
  const NumberType type = TypeInMemory(precision, stored_type);
  if (type == stored_type || type != NumberType::kFp16) return type;
  bool overflows = false;
  for (const StoredMatrix& part : stored.weights) {
    RETURN_IF_ERROR(part.ReadInPieces([&](WeightRows rows, int, int) {
      overflows |= Overflows(precision, LargestMagnitude(DecodeWeights(stored_type, rows.values)));
      return absl::OkStatus();
    }));
  }
  return overflows ? stored_type : type;
}

bool HaveOneFormat(const StoredMatrix& a, const StoredMatrix& b) {
  return a.values.type == b.values.type && a.block_form() == b.block_form();
}

// Splits a linear layer's outputs where some expert's weights first change their format or their
// order of inputs, if they do.
std::optional<std::array<StoredLinear, 2>> SplitByFormat(const StoredLinear& stored) {
  // A stack of experts is a single matrix.
  const size_t count_per_expert = std::max<size_t>(1, stored.weights.size() / stored.expert_count);
  size_t leading_count = count_per_expert;
  for (size_t i = 0; i < stored.weights.size(); ++i) {
    const StoredMatrix& own = stored.weights[i];
    const StoredMatrix& first = stored.weights[i - i % count_per_expert];
    if (HaveOneFormat(own, first) && std::ranges::equal(own.input_order(), first.input_order()))
      continue;
    leading_count = std::min(leading_count, i % count_per_expert);
  }
  if (leading_count == count_per_expert) return std::nullopt;
  std::array<StoredLinear, 2> parts;
  for (size_t i = 0; i < stored.weights.size(); ++i) {
    StoredLinear& part = parts[i % count_per_expert < leading_count ? 0 : 1];
    part.expert_count = stored.expert_count;
    part.weights.push_back(stored.weights[i]);
    if (!stored.biases.empty()) part.biases.push_back(stored.biases[i]);
  }
  return parts;
}

enum class Use { kPlain, kGated };

class Loader {
 public:
  Loader(const ModelSpec& spec, Precision precision, Device& device)
      : spec_(spec), precision_(precision), device_(device) {
    hasher_.Add(ArithmeticSettings(spec));
  }

  std::string Hash() const { return hasher_.Hex(); }
  const std::vector<std::shared_ptr<const LinearWeights>>& later_parts() const {
    return later_parts_;
  }

  absl::StatusOr<NormWeights> LoadNorm(const StoredTensor& stored) {
    ASSIGN_OR_RETURN(const float* scales, Upload(Read({&stored, 1})));
    return NormWeights{
        .scales = scales, .size = static_cast<int>(stored.shape[0]), .epsilon = spec_.norm_epsilon};
  }

  absl::StatusOr<LinearWeights> LoadLinear(const StoredLinear& stored, Use use = Use::kPlain) {
    if (const auto parts = SplitByFormat(stored)) {
      ASSIGN_OR_RETURN(LinearWeights first, LoadLinear((*parts)[0]));
      ASSIGN_OR_RETURN(const LinearWeights rest, LoadLinear((*parts)[1]));
      first.rest = later_parts_.emplace_back(std::make_shared<const LinearWeights>(rest)).get();
      return first;
    }
    int64_t row_count = 0;
    for (const StoredMatrix& part : stored.weights) {
      row_count += RowCountOf(part);
      if (HaveOneFormat(part, stored.weights[0])) continue;
      return InvalidArgument(
          "{}: its format differs from that of {}, but a layer's experts must share one",
          part.values.place, stored.weights[0].values.place);
    }
    const int output_count = static_cast<int>(row_count / stored.expert_count);
    LinearWeights linear;
    ASSIGN_OR_RETURN(const NumberType type, TypeFor(precision_, stored));
    ASSIGN_OR_RETURN(const int* input_order, LoadInputOrder(stored));
    ASSIGN_OR_RETURN(linear.matrix,
                     device_.AllocateMatrix({.type = type,
                                             .output_count = output_count,
                                             .input_count = stored.weights[0].shape.input_count,
                                             .expert_count = stored.expert_count,
                                             .is_gated = use == Use::kGated,
                                             .block_form = stored.weights[0].block_form(),
                                             .input_order = input_order}));
    int64_t next_row = 0;
    for (const StoredMatrix& part : stored.weights) {
      RETURN_IF_ERROR(Read(part, type, [&](WeightRows rows) {
        const auto expert = static_cast<int>(next_row / output_count);
        const auto first_output = static_cast<int>(next_row % output_count);
        next_row += rows.count;
        if (stored.interleaved)
          return UploadDeinterleaved(rows, expert, first_output, linear.matrix);
        device_.UploadRows(rows, expert, first_output, linear.matrix);
      }));
    }
    if (!stored.biases.empty()) {
      const std::vector<float> bias = Read(stored.biases);
      ASSIGN_OR_RETURN(linear.bias,
                       Upload(stored.interleaved ? Deinterleaved(bias, output_count) : bias));
    }
    return linear;
  }

  absl::Status LoadHeadBounds(const StoredMatrix& stored, Weights& weights) {
    Matrix shape = weights.head.matrix;
    shape.type = NumberType::kInt8;
    if (!Has16Bits(precision_)) {
      ASSIGN_OR_RETURN(weights.int8_head.emplace().matrix, device_.AllocateMatrix(shape));
    }
    const size_t width = shape.input_count;
    std::vector<float> scales;
    std::vector<float> radii;
    RETURN_IF_ERROR(stored.ReadInPieces([&](WeightRows rows, int, int first_output) {
      values_.resize(rows.count * width);
      for (int row = 0; row < rows.count; ++row) {
        const std::vector<float> values =
            DecodeWeights(stored.values.type, rows.Rows(row, 1).values);
        if (!weights.int8_head) {
          radii.push_back(RadiusIn16Bits(precision_, values));
          continue;
        }
        const QuantizedRow quantized =
            RoundRowToInt8(values, {reinterpret_cast<int8_t*>(&values_[row * width]), width});
        scales.push_back(quantized.scale);
        radii.push_back(quantized.radius);
      }
      if (weights.int8_head) {
        device_.UploadRows({rows.count, values_}, 0, first_output, weights.int8_head->matrix);
      }
      return absl::OkStatus();
    }));
    if (weights.int8_head) {
      ASSIGN_OR_RETURN(weights.head_bounds.scales, Upload(scales));
    }
    ASSIGN_OR_RETURN(weights.head_bounds.radii, Upload(radii));
    return absl::OkStatus();
  }

  absl::StatusOr<Layer> LoadLayer(const StoredLayer& stored, const LayerSpec& spec,
                                  const AttentionSpec& attention) {
    Layer layer = {.attention = attention, .mlp_size = spec.mlp_size, .gate = spec.gate};
    ASSIGN_OR_RETURN(layer.attention_norm, LoadNorm(stored.attention_norm));
    ASSIGN_OR_RETURN(layer.qkv, LoadLinear(stored.qkv));
    if (spec.head_norms) {
      ASSIGN_OR_RETURN(layer.query_norm, LoadNorm(*stored.query_norm));
      ASSIGN_OR_RETURN(layer.key_norm, LoadNorm(*stored.key_norm));
    }
    if (stored.sinks) {
      ASSIGN_OR_RETURN(layer.sinks, Upload(Read({&*stored.sinks, 1})));
    }
    ASSIGN_OR_RETURN(layer.attention_output, LoadLinear(stored.attention_output));
    ASSIGN_OR_RETURN(layer.mlp_norm, LoadNorm(stored.mlp_norm));
    if (stored.router) {
      ASSIGN_OR_RETURN(layer.router, LoadLinear(*stored.router));
    }
    ASSIGN_OR_RETURN(layer.gate_up, LoadLinear(stored.gate_up, Use::kGated));
    ASSIGN_OR_RETURN(layer.down, LoadLinear(stored.down));
    return layer;
  }

 private:
  void HashShape(const StoredTensor& tensor) {
    hasher_.Add(fmt::format(";{} [{}]", FormatOf(tensor.type).fingerprint_id,
                            fmt::join(tensor.shape, ",")));
  }

  absl::Status Read(const StoredMatrix& matrix, NumberType type,
                    absl::FunctionRef<void(WeightRows)> use) {
    HashShape(matrix.values);
    if (const BlockForm form = matrix.block_form(); form.size > 0) {
      hasher_.Add(fmt::format(" {} {} {} [{}]", form.size, FormatOf(form.scale_type).fingerprint_id,
                              form.divides_steps, fmt::join(matrix.input_order(), ",")));
    }
    FastHasher scales;  // Hashed separately, so that the piece size does not affect the hash.
    RETURN_IF_ERROR(matrix.ReadInPieces([&](WeightRows rows, int, int) {
      hasher_.Add(rows.values);
      scales.Add(rows.scales);
      const NumberType stored = matrix.values.type;
      std::string narrowed;
      if (type != stored) {
        narrowed = NarrowedTo(type, DecodeWeights(stored, rows.values));
        rows.values = narrowed;
      }
      use(SumsAsTensorCores(precision_) ? operands_.Of(type, rows) : rows);
      return absl::OkStatus();
    }));
    if (matrix.values.type == NumberType::kMxfp4) hasher_.Add(scales.Hex());
    return absl::OkStatus();
  }

  std::vector<float> Read(std::span<const StoredTensor> parts) {
    std::vector<float> values;
    for (const StoredTensor& part : parts) {
      HashShape(part);
      hasher_.Add(part.bytes);
      std::vector<float> own = DecodeWeights(part.type, part.bytes);
      if (part.interleaved_head_size > 0) own = Deinterleaved(own, part.interleaved_head_size);
      for (const float value : own) {
        values.push_back(Overflows(precision_, value) ? value : RoundTo(precision_, value));
      }
      part.Release();
    }
    return values;
  }

  absl::StatusOr<const float*> Upload(std::span<const float> values) {
    ASSIGN_OR_RETURN(float* data, device_.Allocate<float>(values.size()));
    device_.Upload(values, data);
    return data;
  }

  // See Matrix::input_order.
  absl::StatusOr<const int*> LoadInputOrder(const StoredLinear& stored) {
    const auto is_plain = [](const StoredMatrix& matrix) { return matrix.input_order().empty(); };
    if (std::ranges::all_of(stored.weights, is_plain)) return nullptr;
    const int input_count = stored.weights[0].shape.input_count;
    std::vector<int> all;
    for (size_t i = 0; i < stored.weights.size();
         i += stored.weights.size() / stored.expert_count) {
      const std::span<const int> own = stored.weights[i].input_order();
      for (int input = 0; input < input_count; ++input)
        all.push_back(own.empty() ? input : own[input]);
    }
    ASSIGN_OR_RETURN(int* data, device_.Allocate<int>(all.size()));
    device_.Upload(all, data);
    return data;
  }

  // The even rows go to the first half of the outputs, and the odd ones to the second.
  void UploadDeinterleaved(WeightRows rows, int expert, int first_output, const Matrix& matrix) {
    for (const int half : {0, 1}) {
      values_.clear();
      scales_.clear();
      for (int row = half; row < rows.count; row += 2) {
        const WeightRows one = rows.Rows(row, 1);
        values_ += one.values;
        scales_ += one.scales;
      }
      device_.UploadRows({rows.count / 2, values_, scales_}, expert,
                         (half * matrix.output_count + first_output) / 2, matrix);
    }
  }

  const ModelSpec& spec_;
  const Precision precision_;
  Device& device_;
  FastHasher hasher_;
  std::string values_;
  std::string scales_;
  OperandWeights operands_;
  std::vector<std::shared_ptr<const LinearWeights>> later_parts_;
};

}  // namespace

int64_t HeadBoundsSizeBytes(const ModelSpec& spec, Precision precision) {
  return spec.token_count *
         (2 * int64_t{sizeof(float)} + (Has16Bits(precision) ? 0 : spec.hidden_size));
}

absl::StatusOr<Weights> LoadWeights(const Checkpoint& checkpoint, Precision precision,
                                    Device& device, HeadForm head_form) {
  if (const StoredMatrix& table = checkpoint.embedding.weights[0]; !table.input_order().empty()) {
    return InvalidArgument("{}: an embedding cannot have its columns reordered",
                           table.values.place);
  }
  Loader loader(checkpoint.spec, precision, device);
  Weights weights;
  ASSIGN_OR_RETURN(weights.head, loader.LoadLinear(checkpoint.embedding));
  weights.embedding = weights.head.matrix;
  const std::vector<AttentionSpec> attentions = checkpoint.spec.Attentions();
  for (int index = 0; index < checkpoint.spec.layer_count(); ++index) {
    ASSIGN_OR_RETURN(const Layer layer,
                     loader.LoadLayer(checkpoint.layers[index], checkpoint.spec.layers[index],
                                      attentions[index]));
    weights.layers.push_back(layer);
  }
  ASSIGN_OR_RETURN(weights.final_norm, loader.LoadNorm(checkpoint.final_norm));
  if (checkpoint.head) {
    ASSIGN_OR_RETURN(weights.head, loader.LoadLinear(*checkpoint.head));
  }
  if (head_form == HeadForm::kBounded) {
    RETURN_IF_ERROR(loader.LoadHeadBounds(checkpoint.head_matrix(), weights));
  }
  weights.later_parts = loader.later_parts();
  weights.hash = loader.Hash();
  RETURN_IF_ERROR(device.Finish());
  return weights;
}

}  // namespace lockstep::compute
