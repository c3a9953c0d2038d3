// With N outputs, K inputs, G groups in a row, and c codes in a 32-bit word:
//
//   AWQ                 qweight [K, N/c]         scales [G, N]        qzeros [G, N/c]
//   GPTQ                qweight [K/c, N]         scales [G, N]        qzeros [G, N/c], g_idx [K]
//   compressed-tensors  weight_packed [N, K/c]   weight_scale [N, G]  weight_zero_point [N/c, G]
//   int8 and FP8        weight [N, K]            weight_scale or weight_scale_inv
//   NVFP4               weight or weight_packed [N, K/2], weight_scale [N, K/16], and one FP32
//
// A weight_scale may also be one for each row, for each block of rows and columns, or for all.

#include "compute_service/checkpoint/quantized_layouts.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/base/rounding.h"
#include "compute_service/numerics/elementary.h"
#include "compute_service/numerics/grouped_weights.h"

namespace lockstep::compute {
namespace {

using Order = PackedFields::Order;

// Whether every zero point is `value`, as stored.
bool AreAll(const PackedFields& fields, int value) {
  const char byte = static_cast<char>(fields.bit_count == 4 ? value * 0x11 : value);
  return fields.tensor.bytes.find_first_not_of(byte) == std::string_view::npos;
}

// The first of `sizes` that cuts `total` into `count` parts, or 0. One that leaves no rest wins.
int SizeGiving(int total, int64_t count, const std::vector<int>& sizes) {
  int found = 0;
  for (const int size : sizes) {
    if (CeilDivide(total, size) == count && (found == 0 || total % size == 0)) found = size;
  }
  return found;
}

class QuantizedLayerReader {
 public:
  QuantizedLayerReader(TensorList& tensors, std::string layer, int output_count, int input_count)
      : tensors_(tensors),
        layer_(std::move(layer)),
        output_count_(output_count),
        input_count_(input_count),
        parts_{.input_count = input_count} {}

  absl::StatusOr<QuantizedTensors> Take() && {
    const char* name = Has("qweight")         ? "qweight"
                       : Has("weight_packed") ? "weight_packed"
                                              : "weight";
    const StoredTensor& codes = *tensors_.Find(layer_ + name);
    if (input_count_ % kMaxGroupSize != 0) {
      return InvalidArgument(
          "{}: it has rows of {} weights, but quantized rows must have a multiple of {}",
          codes.place, input_count_, kMaxGroupSize);
    }
    if (Has("qweight")) {
      RETURN_IF_ERROR(TakeAwqOrGptq());
    } else if (codes.type_name == "U8") {
      RETURN_IF_ERROR(TakeNvfp4(name));
    } else {
      RETURN_IF_ERROR(TakeRowMajor(name));
    }
    if (Has("weight_shape")) RETURN_IF_ERROR(TakeShape());
    parts_.Release();
    return std::move(parts_);
  }

 private:
  bool Has(const char* name) const { return tensors_.Find(layer_ + name) != nullptr; }

  absl::StatusOr<StoredTensor> TakeOfType(const char* name, std::string_view type_name,
                                          const std::vector<int64_t>& shape) {
    ASSIGN_OR_RETURN(StoredTensor tensor, tensors_.Take(layer_ + name, shape));
    RETURN_IF_ERROR(CheckTypeName(tensor, type_name));
    return tensor;
  }

  absl::Status TakeShape() {
    ASSIGN_OR_RETURN(const StoredTensor tensor, tensors_.Take(layer_ + "weight_shape", {2}));
    std::array<int64_t, 2> shape = {};
    const size_t size = tensor.bytes.size() / 2;  // It may be in I32 or I64.
    for (const int i : {0, 1}) std::memcpy(&shape[i], &tensor.bytes[i * size], size);
    if (shape[0] == output_count_ && shape[1] == input_count_) return absl::OkStatus();
    return InvalidArgument("{}: it holds [{}], but config.json calls for [{}, {}]", tensor.place,
                           fmt::join(shape, ", "), output_count_, input_count_);
  }

  // Fields in 32-bit words, for `output_count` by `column_count` values.
  absl::StatusOr<PackedFields> TakeWords(const char* name, PackedFields fields, int output_count,
                                         int column_count) {
    fields.count_per_element = 32 / fields.bit_count;
    std::vector<int64_t> shape = {output_count, column_count};
    int64_t& packed = shape[fields.order == Order::kColumns ? 1 : 0];
    packed = CeilDivide<int64_t>(packed, fields.count_per_element);
    if (fields.is_transposed) std::swap(shape[0], shape[1]);
    ASSIGN_OR_RETURN(fields.tensor, TakeOfType(name, "I32", shape));
    return fields;
  }

  absl::Status TakePackedCodes(const char* name, Order order, bool is_transposed) {
    const StoredTensor& codes = *tensors_.Find(layer_ + name);
    const size_t weight_count = size_t{1} * output_count_ * input_count_;
    const size_t bit_count = 8 * codes.bytes.size() / weight_count;
    const bool is_awq = order == Order::kAwq;
    if (bit_count != 4 && (bit_count != 8 || is_awq)) {
      return InvalidArgument("{}: its shape [{}] gives {} bits to each of {} by {} weights, but {}",
                             codes.place, fmt::join(codes.shape, ", "), bit_count, output_count_,
                             input_count_,
                             is_awq ? "AWQ must have 4" : "only 4 and 8 are supported");
    }
    ASSIGN_OR_RETURN(parts_.codes, TakeWords(name,
                                             {.bit_count = static_cast<int>(bit_count),
                                              .order = order,
                                              .is_transposed = is_transposed},
                                             output_count_, input_count_));
    return absl::OkStatus();
  }

  absl::Status TakeScales(const char* name, bool is_transposed) {
    StoredTensor& scales = parts_.scales;
    ASSIGN_OR_RETURN(scales, tensors_.Take(layer_ + name));
    RETURN_IF_ERROR(CheckIsFloat(scales));
    const std::vector<int64_t> stored_shape = scales.shape;
    // ModelOpt's scales of blocks are [row, 1, column, 1].
    if (stored_shape.size() == 4 && stored_shape[1] == 1 && stored_shape[3] == 1) {
      scales.shape = {stored_shape[0], stored_shape[2]};
    }
    const bool is_a_table = scales.shape.size() <= 2;
    scales.shape.resize(2, 1);
    const int64_t row_count = scales.shape[is_transposed ? 1 : 0];
    const int64_t column_count = scales.shape[is_transposed ? 0 : 1];
    const QuantizationConfig& config = tensors_.quantization();
    const bool has_whole_rows = column_count == 1 && config.allows_whole_rows;
    parts_.has_transposed_scales = is_transposed;
    parts_.group_size =
        has_whole_rows
            ? input_count_
            : std::min(input_count_, SizeGiving(input_count_, column_count, config.group_sizes));
    parts_.group_height =
        row_count == output_count_ ? 1 : SizeGiving(output_count_, row_count, config.block_heights);
    if (has_whole_rows && row_count == 1) parts_.group_height = output_count_;
    if (!is_a_table || parts_.group_height == 0 || parts_.group_size == 0) {
      return InvalidArgument(
          "{}: its shape [{}] does not fit {} by {} weights in the groups that config.json states",
          scales.place, fmt::join(stored_shape, ", "), output_count_, input_count_);
    }
    if (parts_.group_size % kMaxGroupSize != 0) {
      return InvalidArgument(
          "{}: it has a scale for every {} weights of a row, but groups must have a multiple of {}",
          scales.place, parts_.group_size, kMaxGroupSize);
    }
    const int span = column_count == 1 ? 256 : std::gcd(parts_.group_size, 256);
    parts_.form = {
        .size = std::gcd(span, input_count_), .scale_type = scales.type, .scale_span = span};
    return absl::OkStatus();
  }

  int scale_row_count() const { return CeilDivide(output_count_, parts_.group_height); }
  int group_count() const { return CeilDivide(input_count_, parts_.group_size); }

  // The tensor gives each column's group.
  absl::Status TakeInputOrder(const char* name) {
    if (!Has(name)) return absl::OkStatus();
    ASSIGN_OR_RETURN(const StoredTensor tensor, TakeOfType(name, "I32", {input_count_}));
    std::vector<int> groups(input_count_);
    std::memcpy(groups.data(), tensor.bytes.data(), tensor.bytes.size());
    tensor.Release();
    // compressed-tensors leaves -1 where it has not reordered.
    if (std::ranges::count(groups, -1) == input_count_) return absl::OkStatus();
    std::vector<int> order(input_count_);
    std::iota(order.begin(), order.end(), 0);
    std::ranges::sort(order, {}, [&](int column) { return std::pair(groups[column], column); });
    for (int i = 0; i < input_count_; ++i) {
      if (groups[order[i]] == i / parts_.group_size) continue;
      return InvalidArgument("{}: it must put {} columns into each group from 0 to {}",
                             tensor.place, parts_.group_size, group_count() - 1);
    }
    if (!std::ranges::is_sorted(order)) parts_.input_order = std::move(order);
    return absl::OkStatus();
  }

  void ChooseIntegerType() {
    using enum NumberType;
    const bool has_4_bits = parts_.codes.bit_count == 4;
    parts_.type =
        parts_.zero_points ? (has_4_bits ? kUint4 : kUint8) : (has_4_bits ? kUint4B8 : kUint8B128);
  }

  absl::Status TakeAwqOrGptq() {
    using enum QuantizationConfig::Packing;
    const QuantizationConfig& config = tensors_.quantization();
    if (config.packing == kOther) {
      return InvalidArgument(
          "{}: config.json has no quantization_config whose quant_method is awq or gptq",
          tensors_.Find(layer_ + "qweight")->place);
    }
    const bool is_awq = config.packing == kAwq;
    RETURN_IF_ERROR(
        TakePackedCodes("qweight", is_awq ? Order::kAwq : Order::kColumns, /*is_transposed=*/true));
    RETURN_IF_ERROR(TakeScales("scales", /*is_transposed=*/true));
    const int bit_count = parts_.codes.bit_count;
    ASSIGN_OR_RETURN(const PackedFields zero_points,
                     TakeWords("qzeros",
                               {.bit_count = bit_count,
                                .order = is_awq ? Order::kAwq : Order::kOutputs,
                                .is_transposed = true},
                               scale_row_count(), group_count()));
    // A symmetric matrix has its zero in the middle, whichever version of GPTQ its label claims.
    const int middle = 1 << (bit_count - 1);
    if (!config.is_symmetric || !(AreAll(zero_points, middle) || AreAll(zero_points, middle - 1))) {
      parts_.zero_points = zero_points;
      parts_.are_zero_points_less_one = config.packing == kGptq;
    }
    ChooseIntegerType();
    return TakeInputOrder("g_idx");
  }

  // Those of compressed-tensors, which are packed like the codes or else signed bytes.
  absl::Status TakeZeroPoints() {
    constexpr const char* kName = "weight_zero_point";
    const int bit_count = parts_.codes.bit_count;
    if (tensors_.Find(layer_ + kName)->type_name == "I32") {
      ASSIGN_OR_RETURN(parts_.zero_points,
                       TakeWords(kName, {.bit_count = bit_count, .order = Order::kOutputs},
                                 scale_row_count(), group_count()));
      return absl::OkStatus();
    }
    ASSIGN_OR_RETURN(StoredTensor tensor, tensors_.Take(layer_ + kName));
    if (IsAllZero(tensor)) return absl::OkStatus();
    RETURN_IF_ERROR(CheckTypeName(tensor, "I8"));
    tensor.shape.resize(std::max<size_t>(2, tensor.shape.size()), 1);
    if (tensor.shape != parts_.scales.shape) {
      return InvalidArgument("{}: its shape must be that of {}", tensor.place, parts_.scales.place);
    }
    parts_.zero_points = {.tensor = tensor, .is_signed = true};
    return absl::OkStatus();
  }

  absl::Status TakeRowMajor(const char* name) {
    PackedFields& codes = parts_.codes;
    if (Has("weight_packed")) {
      RETURN_IF_ERROR(TakePackedCodes(name, Order::kColumns, /*is_transposed=*/false));
    } else {
      ASSIGN_OR_RETURN(codes.tensor, tensors_.Take(layer_ + name, {output_count_, input_count_}));
      codes.is_signed = codes.tensor.type_name == "I8";
      if (!codes.is_signed) RETURN_IF_ERROR(CheckTypeName(codes.tensor, "F8_E4M3"));
    }
    // Despite its name, a weight_scale_inv multiplies too.
    RETURN_IF_ERROR(TakeScales(Has("weight_scale_inv") ? "weight_scale_inv" : "weight_scale",
                               /*is_transposed=*/false));
    if (Has("weight_zero_point")) RETURN_IF_ERROR(TakeZeroPoints());
    if (codes.tensor.type_name != "F8_E4M3") {
      ChooseIntegerType();
    } else if (parts_.zero_points) {
      return InvalidArgument("{}: FP8 weights cannot have zero points",
                             parts_.zero_points->tensor.place);
    }
    return TakeInputOrder("weight_g_idx");
  }

  absl::Status TakeNvfp4(const char* name) {
    parts_.type = NumberType::kNvfp4;
    parts_.group_size = FormatOf(parts_.type).coding.group_size;
    parts_.codes = {.bit_count = 4, .count_per_element = 2};
    ASSIGN_OR_RETURN(parts_.codes.tensor,
                     tensors_.Take(layer_ + name, {output_count_, input_count_ / 2}));
    ASSIGN_OR_RETURN(parts_.scales,
                     TakeOfType("weight_scale", "F8_E4M3", {output_count_, group_count()}));
    // ModelOpt multiplies by its global scale, and compressed-tensors divides.
    const bool divides = !Has("weight_scale_2");
    parts_.form = {std::gcd(input_count_, 256), NumberType::kFp32, divides, 256};
    ASSIGN_OR_RETURN(const StoredTensor global,
                     tensors_.Take(layer_ + (divides ? "weight_global_scale" : "weight_scale_2")));
    RETURN_IF_ERROR(CheckIsFloat(global));
    const bool is_one_number = global.bytes.size() == SizeBytes(global.type);
    parts_.global_scale = is_one_number ? DecodeWeights(global.type, global.bytes)[0] : kInfinity;
    const float largest = ScaleFromFp8Step(FormatOf(parts_.type, parts_.form).coding,
                                           parts_.global_scale, WidenFp8(0x7E));
    if (std::isfinite(parts_.global_scale) && std::isfinite(largest)) return absl::OkStatus();
    return InvalidArgument("{}: it must be one number, with which every scale is finite",
                           global.place);
  }

  TensorList& tensors_;
  const std::string layer_;
  const int output_count_;
  const int input_count_;
  QuantizedTensors parts_;
};

}  // namespace

bool IsQuantizedLayer(const TensorList& tensors, const std::string& layer) {
  if (const StoredTensor* weight = tensors.Find(layer + "weight")) {
    return !FormatOf(weight->type).is_float;
  }
  return tensors.Find(layer + "qweight") != nullptr ||
         tensors.Find(layer + "weight_packed") != nullptr;
}

absl::StatusOr<QuantizedTensors> TakeQuantizedLayer(TensorList& tensors, const std::string& layer,
                                                    int output_count, int input_count) {
  return QuantizedLayerReader(tensors, layer, output_count, input_count).Take();
}

}  // namespace lockstep::compute
