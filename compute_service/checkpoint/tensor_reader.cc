#include "compute_service/checkpoint/tensor_reader.h"

#include <fmt/format.h>

#include <numeric>

#include "compute_service/backend/grouped_panels.h"
#include "compute_service/checkpoint/quantized_layouts.h"

namespace lockstep::compute {
namespace {

int64_t ElementCountOf(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace

bool TensorReader::Has(const std::string& name) const {
  return tensors_.Find(name) != nullptr || HasInMxfp4(name) || QuantizedLayerOf(name);
}

StoredTensor TensorReader::Take(const std::string& name, const std::vector<int64_t>& shape) {
  StoredTensor tensor = ValueOrEmpty(TakeFloats(name, shape));
  if (ok()) totals_.parameter_count += ElementCountOf(shape);
  return tensor;
}

StoredLinear TensorReader::TakeTable(const std::string& name, const MatrixShape& shape) {
  StoredLinear table;
  TakeInto(table, name, shape);
  if (const StoredTensor& values = table.weights[0].values; values.type == NumberType::kMxfp4) {
    status_.Update(InvalidArgument("{}: an embedding or a head cannot be in MXFP4", values.place));
  }
  return table;
}

void TensorReader::TakeInto(StoredLinear& linear, const std::string& name, const MatrixShape& shape,
                            const std::string& bias_name) {
  const int64_t earlier_size_bytes = tensors_.taken_size_bytes();
  const StoredMatrix& matrix = linear.weights.emplace_back(ValueOrEmpty(TakeMatrix(name, shape)));
  if (const WeightFormat format = FormatOf(matrix.values.type, matrix.block_form());
      format.is_grouped()) {
    const auto row_bytes =
        static_cast<int64_t>(GroupedLayout(format).PanelSizeBytes(shape.input_count, 1));
    // It counts as a device holds it, in place of its tensors.
    totals_.size_bytes += row_bytes * shape.output_count * shape.expert_count.value_or(1) -
                          (tensors_.taken_size_bytes() - earlier_size_bytes);
  }
  if (ok()) totals_.parameter_count += ElementCountOf(shape.OfFloats());
  totals_.matrix_types.insert(matrix.values.type);
  if (bias_name.empty()) return;
  std::vector<int64_t> bias_shape = {shape.output_count};
  if (shape.expert_count) bias_shape.insert(bias_shape.begin(), *shape.expert_count);
  linear.biases.push_back(Take(bias_name, bias_shape));
}

StoredLinear TensorReader::TakeLinear(const std::vector<Projection>& projections, int input_count,
                                      bool biased) {
  StoredLinear linear;
  for (const auto& [name, output_count, repeated_parts] : projections) {
    TakeInto(linear, name + ".weight", {output_count, input_count}, biased ? name + ".bias" : "");
    linear.weights.back().repeated_parts = repeated_parts;
  }
  return linear;
}

StoredLinear TensorReader::TakeExpertStacks(const std::vector<std::string>& names,
                                            const MatrixShape& shape, bool biased) {
  StoredLinear stacks;
  for (const std::string& name : names)
    TakeInto(stacks, name + ".weight", shape, biased ? name + ".bias" : "");
  StoredLinear linear = {.expert_count = *shape.expert_count};
  for (int expert = 0; expert < linear.expert_count && ok(); ++expert) {
    for (const StoredMatrix& stack : stacks.weights) {
      StoredTensor own = stack.values.Slice(expert, 1);
      own.place += fmt::format(", expert {}", expert);
      linear.weights.push_back({stack.name, {shape.output_count, shape.input_count}, own});
    }
    for (const StoredTensor& stack : stacks.biases) linear.biases.push_back(stack.Slice(expert, 1));
  }
  return linear;
}

absl::StatusOr<TensorTotals> TensorReader::Finish() {
  RETURN_IF_ERROR(status_);
  RETURN_IF_ERROR(tensors_.CheckNoneIsLeft());
  totals_.size_bytes += tensors_.taken_size_bytes();
  totals_.is_gguf = is_gguf();
  return totals_;
}

bool TensorReader::HasInMxfp4(const std::string& name) const {
  return !is_gguf() && (tensors_.Find(name + std::string(kBlocksSuffix)) != nullptr ||
                        tensors_.Find(name + std::string(kScalesSuffix)) != nullptr);
}

std::optional<std::string> TensorReader::QuantizedLayerOf(const std::string& name) const {
  if (is_gguf() || !name.ends_with(".weight")) return std::nullopt;
  const std::string layer = name.substr(0, name.rfind('.') + 1);
  return IsQuantizedLayer(tensors_, layer) ? std::optional(layer) : std::nullopt;
}

absl::StatusOr<StoredTensor> TensorReader::TakeFloats(const std::string& name,
                                                      const std::vector<int64_t>& shape) {
  ASSIGN_OR_RETURN(StoredTensor tensor, tensors_.Take(name, shape));
  RETURN_IF_ERROR(CheckIsFloat(tensor));
  return tensor;
}

absl::StatusOr<StoredMatrix> TensorReader::TakeMxfp4(const std::string& name,
                                                     const MatrixShape& shape) {
  ASSIGN_OR_RETURN(StoredTensor blocks,
                   tensors_.Take(name + std::string(kBlocksSuffix), shape.OfBlocks()));
  ASSIGN_OR_RETURN(StoredTensor scales,
                   tensors_.Take(name + std::string(kScalesSuffix), shape.OfScales()));
  RETURN_IF_ERROR(CheckTypeName(blocks, "U8"));
  RETURN_IF_ERROR(CheckTypeName(scales, "U8"));
  if (shape.input_count % kMxfp4BlockSize != 0) {
    return InvalidArgument("{}: rows of {} weights are no whole number of MXFP4 blocks",
                           blocks.place, shape.input_count);
  }
  return StoredMatrix{tensors_.StoredName(name), shape, std::move(blocks), std::move(scales)};
}

absl::StatusOr<StoredMatrix> TensorReader::TakeMatrix(const std::string& name,
                                                      const MatrixShape& shape) {
  if (HasInMxfp4(name)) return TakeMxfp4(name, shape);
  StoredMatrix matrix = {tensors_.StoredName(name), shape};
  if (const std::optional<std::string> layer = QuantizedLayerOf(name)) {
    ASSIGN_OR_RETURN(QuantizedTensors parts,
                     TakeQuantizedLayer(tensors_, *layer, shape.output_count, shape.input_count));
    matrix.values = parts.codes.tensor;
    matrix.values.type = parts.type;
    matrix.values.shape = shape.OfFloats();
    matrix.parts = std::make_shared<const QuantizedTensors>(std::move(parts));
    return matrix;
  }
  if (const StoredTensor* stack = tensors_.Find(name);
      !is_gguf() && shape.expert_count && stack != nullptr && !FormatOf(stack->type).is_float) {
    return InvalidArgument(
        "{}: its type is {}, but quantized experts are supported only with tensors for each expert",
        stack->place, stack->type_name);
  }
  // In GGUF, one tensor holds a matrix of any format.
  ASSIGN_OR_RETURN(matrix.values, is_gguf() ? tensors_.Take(name, shape.OfFloats())
                                            : TakeFloats(name, shape.OfFloats()));
  return matrix;
}

}  // namespace lockstep::compute
