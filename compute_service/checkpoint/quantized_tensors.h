// The tensors that make up one quantized matrix in safetensors, and how they are joined into the
// blocks that a device takes (SafetensorsFormat in numerics/weight_formats.h). Immutable.
//
// AWQ, GPTQ, compressed-tensors, NVFP4 and FP8 all store a code for each weight, and a scale and
// perhaps a zero point for each group. They differ in which way those tensors are turned and
// packed.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "compute_service/checkpoint/stored_tensor.h"

namespace lockstep::compute {

// A table of 4-bit or 8-bit fields, [output, column], several to an element of a tensor of two
// dimensions. A field's index is the sum of its output's offset and its column's.
struct PackedFields {
  enum class Order {
    kColumns,  // An element holds neighbouring columns, the first in its lowest bits.
    kOutputs,  // It holds neighbouring outputs.
    kAwq       // It holds outputs 0, 2, 4, 6, 1, 3, 5 and 7.
  };

  size_t OffsetOfOutput(int output) const;
  size_t OffsetOfColumn(int column) const;
  // A signed field comes with 128 added.
  uint8_t operator[](size_t index) const {
    const auto byte = static_cast<uint8_t>(tensor.bytes[index * bit_count / 8]);
    return bit_count == 4 ? byte >> index % 2 * 4 & 15 : byte ^ (is_signed ? 0x80 : 0);
  }

  StoredTensor tensor;
  int bit_count = 8;
  int count_per_element = 1;
  Order order = Order::kColumns;
  bool is_transposed = false;  // The tensor is [column, output].
  bool is_signed = false;
};

struct QuantizedTensors {
  // Sets `blocks` to those of some outputs. A scale or a code that is not finite is an error.
  absl::Status ReadBlocks(int first_output, int output_count, std::string& blocks) const;
  // Takes what has been read of the files out of the resident memory.
  void Release() const;

  NumberType type = NumberType::kFp8;
  BlockForm form;
  int input_count = 0;
  PackedFields codes;
  // [row of scales, group], or the reverse if `has_transposed_scales`. In NVFP4 these are the
  // steps.
  StoredTensor scales;
  bool has_transposed_scales = false;
  int group_size = 0;                       // The inputs that share a scale.
  int group_height = 1;                     // The outputs that share one.
  std::optional<PackedFields> zero_points;  // [row of scales, group]
  // GPTQ's first version subtracts 1 from every field of a word at once, so a 0 borrows from the
  // next.
  bool are_zero_points_less_one = false;
  float global_scale = 1;  // In NVFP4 alone.
  // Empty, unless each group's columns are scattered. Then it lists them, group by group.
  std::vector<int> input_order;
};

}  // namespace lockstep::compute
