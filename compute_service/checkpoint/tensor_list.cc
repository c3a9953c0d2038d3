#include "compute_service/checkpoint/tensor_list.h"

#include <fmt/ranges.h>

#include <algorithm>

namespace lockstep::compute {
namespace {

// Older checkpoints saved the rope table. The others say how another engine would round the
// activations and the KV cache, which Lockstep does by its own precision.
constexpr auto kUnusedSuffixes = std::to_array<std::string_view>(
    {"rotary_emb.inv_freq", ".input_scale", ".input_scale_ub", ".input_global_scale",
     ".input_zero_point", ".activation_scale", ".output_scale", ".prob_output_scale", ".q_scale",
     ".k_scale", ".v_scale", ".kv_scale", ".q_zero_point", ".k_zero_point", ".v_zero_point"});

// llama.cpp's converter drops some dimensions of size 1.
std::vector<int64_t> WithoutOnes(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

}  // namespace

const StoredTensor* TensorList::Find(const std::string& name) const {
  const auto found = tensors_.by_name.find(StoredName(name));
  return found == tensors_.by_name.end() ? nullptr : &found->second;
}

absl::StatusOr<StoredTensor> TensorList::Take(const std::string& name) {
  auto node = tensors_.by_name.extract(StoredName(name));
  if (node.empty()) {
    return InvalidArgument("{}: tensor \"{}\" is missing, though {} calls for it",
                           tensors_.listing.string(), StoredName(name), settings_name());
  }
  taken_size_bytes_ += std::ssize(node.mapped().bytes);
  return std::move(node.mapped());
}

absl::StatusOr<StoredTensor> TensorList::Take(const std::string& name,
                                              const std::vector<int64_t>& shape) {
  if (tensors_.make_missing && Find(name) == nullptr)
    tensors_.by_name[StoredName(name)] = tensors_.make_missing(name, shape);
  ASSIGN_OR_RETURN(StoredTensor tensor, Take(name));
  if (is_gguf() && WithoutOnes(tensor.shape) == WithoutOnes(shape)) tensor.shape = shape;
  if (tensor.shape == shape) return tensor;
  return InvalidArgument("{}: its shape is [{}], but {} calls for [{}]", tensor.place,
                         fmt::join(tensor.shape, ", "), settings_name(), fmt::join(shape, ", "));
}

void TensorList::Drop(const std::string& module) {
  const std::string prefix = StoredName(module) + ".";
  auto entry = tensors_.by_name.lower_bound(prefix);
  while (entry != tensors_.by_name.end() && entry->first.starts_with(prefix))
    entry = tensors_.by_name.erase(entry);
}

absl::Status TensorList::CheckNoneIsLeft() const {
  for (const auto& entry : tensors_.by_name) {
    const std::string& name = entry.first;
    if (std::ranges::any_of(kUnusedSuffixes, [&](auto end) { return name.ends_with(end); }))
      continue;
    // AutoGPTQ gives every quantized layer a bias, even if the model has none.
    if (name.ends_with(".bias") && quantization().packing != QuantizationConfig::Packing::kOther &&
        IsAllZero(entry.second)) {
      continue;
    }
    return InvalidArgument("{}: the model in {} has no such tensor", entry.second.place,
                           settings_name());
  }
  return absl::OkStatus();
}

absl::Status CheckTypeName(const StoredTensor& tensor, std::string_view expected) {
  if (tensor.type_name == expected) return absl::OkStatus();
  return InvalidArgument("{}: its type is {}, but must be {}", tensor.place, tensor.type_name,
                         expected);
}

absl::Status CheckIsFloat(const StoredTensor& tensor) {
  if (FormatOf(tensor.type).is_float) return absl::OkStatus();
  return InvalidArgument("{}: its type is {}, but must be BF16, F16 or F32", tensor.place,
                         tensor.type_name);
}

}  // namespace lockstep::compute
