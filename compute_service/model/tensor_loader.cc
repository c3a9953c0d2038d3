#include "compute_service/model/tensor_loader.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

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

}  // namespace

TensorLoader::TensorLoader(std::string_view settings, Precision precision, Device& device)
    : precision_(precision), device_(device) {
  hasher_.Add(settings);
}

absl::StatusOr<LinearWeights> TensorLoader::LoadLinear(const StoredLinear& stored, Use use) {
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
  int64_t first_row = 0;
  for (const StoredMatrix& part : stored.weights) {
    int64_t next_row = 0;
    RETURN_IF_ERROR(Read(part, type, [&](WeightRows rows) {
      for (int done = 0; done < rows.count;) {
        const auto within = static_cast<int>(next_row % part.shape.output_count);
        const StoredMatrix::Placement place = part.PlacementOf(within);
        const int64_t row = first_row + next_row - within + place.first_output;
        const auto expert = static_cast<int>(row / output_count);
        const auto first_output = static_cast<int>(row % output_count);
        const WeightRows run = rows.Rows(done, std::min(place.row_count, rows.count - done));
        if (stored.interleaved) {
          UploadDeinterleaved(run, expert, first_output, linear.matrix);
        } else {
          device_.UploadRows(run, expert, first_output, linear.matrix);
        }
        done += run.count;
        next_row += run.count;
      }
    }));
    first_row += next_row;
  }
  ASSIGN_OR_RETURN(linear.matrix, device_.Compress(linear.matrix));
  if (!stored.biases.empty()) {
    ASSIGN_OR_RETURN(linear.bias, Upload(ReadBiases(stored, output_count)));
  }
  return linear;
}

void TensorLoader::HashShape(const StoredTensor& tensor) {
  hasher_.Add(
      fmt::format(";{} [{}]", FormatOf(tensor.type).fingerprint_id, fmt::join(tensor.shape, ",")));
}

absl::Status TensorLoader::Read(const StoredMatrix& matrix, NumberType type,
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

std::vector<float> TensorLoader::Read(const StoredTensor& tensor) {
  HashShape(tensor);
  hasher_.Add(tensor.bytes);
  std::vector<float> values = DecodeWeights(tensor.type, tensor.bytes);
  tensor.Release();
  if (tensor.interleaved_head_size > 0)
    values = Deinterleaved(values, tensor.interleaved_head_size);
  for (float& value : values) {
    if (!Overflows(precision_, value)) value = RoundTo(precision_, value);
  }
  return values;
}

std::vector<float> TensorLoader::ReadBiases(const StoredLinear& stored, int output_count) {
  std::vector<float> all;
  for (size_t i = 0; i < stored.biases.size(); ++i) {
    const std::vector<float> own = Read(stored.biases[i]);
    const size_t first = all.size();
    all.resize(first + own.size());
    for (int row = 0; row < std::ssize(own); ++row)
      all[first + stored.weights[i].PlacementOf(row).first_output] = own[row];
  }
  return stored.interleaved ? Deinterleaved(all, output_count) : all;
}

absl::StatusOr<const float*> TensorLoader::Upload(std::span<const float> values) {
  ASSIGN_OR_RETURN(float* data, device_.Allocate<float>(values.size()));
  device_.Upload(values, data);
  return data;
}

// See Matrix::input_order.
absl::StatusOr<const int*> TensorLoader::LoadInputOrder(const StoredLinear& stored) {
  const auto is_plain = [](const StoredMatrix& matrix) { return matrix.input_order().empty(); };
  if (std::ranges::all_of(stored.weights, is_plain)) return nullptr;
  const int input_count = stored.weights[0].shape.input_count;
  std::vector<int> all;
  for (size_t i = 0; i < stored.weights.size(); i += stored.weights.size() / stored.expert_count) {
    const std::span<const int> own = stored.weights[i].input_order();
    for (int input = 0; input < input_count; ++input)
      all.push_back(own.empty() ? input : own[input]);
  }
  ASSIGN_OR_RETURN(int* data, device_.Allocate<int>(all.size()));
  device_.Upload(all, data);
  return data;
}

// The even rows go to the first half of the outputs, and the odd ones to the second.
void TensorLoader::UploadDeinterleaved(WeightRows rows, int expert, int first_output,
                                       const Matrix& matrix) {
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

}  // namespace lockstep::compute
