#include "compute_service/checkpoint/tensor_reader.h"

#include <fmt/ranges.h>

namespace lockstep::compute {

StoredTensor TensorReader::Take(const std::string& name, const std::vector<int64_t>& shape) {
  StoredTensor tensor = TakeOfAnyType(name, shape);
  if (!FormatOf(tensor.type).is_float) {
    status_.Update(InvalidArgument("{}: its type is {}, but must be BF16, F16 or F32", tensor.place,
                                   is_gguf() ? FormatOf(tensor.type).name : "U8"));
  }
  totals_.parameter_count += static_cast<int64_t>(tensor.bytes.size() / SizeBytes(tensor.type));
  return tensor;
}

StoredLinear TensorReader::TakeTable(const std::string& name, const MatrixShape& shape) {
  if (!is_gguf()) return {.weights = {{name, shape, Take(name, shape.OfFloats())}}};
  const StoredMatrix matrix = TakeMatrix(name, shape);
  if (matrix.values.type == NumberType::kMxfp4) {
    status_.Update(
        InvalidArgument("{}: an embedding or a head cannot be in MXFP4", matrix.values.place));
  }
  return {.weights = {matrix}};
}

void TensorReader::TakeInto(StoredLinear& linear, const std::string& name, const MatrixShape& shape,
                            const std::string& bias_name) {
  linear.weights.push_back(TakeMatrix(name, shape));
  const StoredTensor& values = linear.weights.back().values;
  const bool is_mixed = values.type != linear.weights[0].values.type;
  totals_.has_mixed_linear |= is_mixed;
  if (is_mixed && !is_gguf()) {
    status_.Update(InvalidArgument("{}: its type differs from that of {}", values.place,
                                   linear.weights[0].values.place));
  }
  if (bias_name.empty()) return;
  std::vector<int64_t> bias_shape = {shape.output_count};
  if (shape.expert_count) bias_shape.insert(bias_shape.begin(), *shape.expert_count);
  linear.biases.push_back(Take(bias_name, bias_shape));
}

StoredLinear TensorReader::TakeLinear(const std::vector<Projection>& projections, int input_count,
                                      bool biased) {
  StoredLinear linear;
  for (const auto& [name, output_count] : projections) {
    TakeInto(linear, name + ".weight", {output_count, input_count}, biased ? name + ".bias" : "");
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
  for (const auto& [name, tensor] : tensors_.by_name) {
    if (name.ends_with("rotary_emb.inv_freq")) continue;  // Older checkpoints saved this table.
    status_.Update(
        InvalidArgument("{}: the model in {} has no such tensor", tensor.place, settings_name()));
  }
  RETURN_IF_ERROR(status_);
  totals_.is_gguf = is_gguf();
  return totals_;
}

bool TensorReader::HasInMxfp4(const std::string& name) const {
  return tensors_.by_name.contains(name + std::string(kBlocksSuffix)) ||
         tensors_.by_name.contains(name + std::string(kScalesSuffix));
}

StoredTensor TensorReader::TakeOfAnyType(const std::string& name,
                                         const std::vector<int64_t>& shape) {
  auto node = tensors_.by_name.extract(StoredName(name));
  if (node.empty()) {
    status_.Update(InvalidArgument("{}: tensor \"{}\" is missing, though {} calls for it",
                                   tensors_.listing.string(), StoredName(name), settings_name()));
    return {};
  }
  StoredTensor& tensor = node.mapped();
  if (tensor.shape != shape) {
    status_.Update(InvalidArgument("{}: its shape is [{}], but {} calls for [{}]", tensor.place,
                                   fmt::join(tensor.shape, ", "), settings_name(),
                                   fmt::join(shape, ", ")));
  }
  totals_.size_bytes += std::ssize(tensor.bytes);
  return std::move(tensor);
}

StoredMatrix TensorReader::TakeMatrix(const std::string& name, const MatrixShape& shape) {
  if (is_gguf()) {
    StoredMatrix matrix = {name, shape, TakeOfAnyType(name, shape.OfFloats())};
    const WeightFormat format = FormatOf(matrix.values.type);
    totals_.parameter_count +=
        std::ssize(matrix.values.bytes) / format.gguf_block_size_bytes * format.block_size;
    totals_.is_quantized |= format.is_quantized();
    totals_.has_int8_products |= format.has_int8_products;
    if (format.is_grouped()) totals_.grouped_type = matrix.values.type;
    return matrix;
  }
  if (!HasInMxfp4(name)) return {name, shape, Take(name, shape.OfFloats())};
  StoredMatrix matrix = {name, shape,
                         TakeOfAnyType(name + std::string(kBlocksSuffix), shape.OfBlocks()),
                         TakeOfAnyType(name + std::string(kScalesSuffix), shape.OfScales())};
  for (const StoredTensor* tensor : {&matrix.values, &*matrix.scales}) {
    if (tensor->type == NumberType::kMxfp4) continue;
    status_.Update(InvalidArgument("{}: its type is {}, but must be U8", tensor->place,
                                   FormatOf(tensor->type).safetensors_type));
  }
  if (shape.input_count % kMxfp4BlockSize != 0) {
    status_.Update(InvalidArgument("{}: rows of {} weights are no whole number of MXFP4 blocks",
                                   matrix.values.place, shape.input_count));
  }
  totals_.parameter_count += 2 * std::ssize(matrix.values.bytes);
  totals_.is_quantized = true;
  totals_.has_int8_products |= FormatOf(matrix.values.type).has_int8_products;
  return matrix;
}

}  // namespace lockstep::compute
