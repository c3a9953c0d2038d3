#include "compute_service/checkpoint/quantized_tensors.h"

#include <algorithm>
#include <cstring>

#include "compute_service/numerics/grouped_weights.h"

namespace lockstep::compute {
namespace {

// The offset of `index` along one of the tensor's two dimensions.
size_t OffsetAlong(const PackedFields& fields, int index, bool is_packed, bool is_outermost) {
  const size_t count = fields.count_per_element;
  const size_t stride = count * (is_outermost ? fields.tensor.shape[1] : 1);
  if (!is_packed) return index * stride;
  const size_t within = index % count;
  const bool is_awq = fields.order == PackedFields::Order::kAwq;
  return index / count * stride + (is_awq ? within / 2 + within % 2 * 4 : within);
}

// A field, after 1 is added to every field of its 32-bit word, with the carries.
uint8_t PlusOne(const PackedFields& fields, size_t index) {
  uint32_t word = 0;
  std::memcpy(&word, &fields.tensor.bytes[index / fields.count_per_element * sizeof word],
              sizeof word);
  const uint32_t mask = (1U << fields.bit_count) - 1;
  return (word + ~0U / mask) >> index % fields.count_per_element * fields.bit_count & mask;
}

// Writes the blocks of a few neighbouring outputs. They take one block of inputs after another, so
// that a transposed tensor's rows stay in the cache.
class BlockWriter {
 public:
  static constexpr int kOutputCount = 64;

  explicit BlockWriter(const QuantizedTensors& tensors)
      : tensors_(tensors), format_(FormatOf(tensors.type, tensors.form)) {
    if (!tensors.zero_points) return;
    const int middle = 1 << (tensors.codes.bit_count - 1);
    for (int bits = 0; bits < 1 << tensors.zero_points->bit_count; ++bits) {
      const int zero_point = tensors.zero_points->is_signed ? bits - 128 + middle : bits;
      const auto shift = static_cast<float>(zero_point - format_.coding.zero_point);
      zero_points_.push_back(NarrowedTo(tensors.form.scale_type, {&shift, 1}));
    }
  }

  size_t row_size_bytes() const {
    return size_t{1} * tensors_.input_count / format_.block_size * format_.block_size_bytes;
  }

  absl::Status Write(int first_output, int output_count, char* rows) const {
    const int codes_size = format_.block_size * format_.coding.code_bit_count / 8;
    for (int input = 0; input < tensors_.input_count; input += format_.block_size) {
      for (int i = 0; i < output_count; ++i) {
        RETURN_IF_ERROR(WriteScales(first_output + i, input, rows + i * row_size_bytes()));
      }
      rows += format_.block_size_bytes;
      WriteCodes(first_output, output_count, input, rows - codes_size);
      for (int i = 0; format_.coding.has_fp8_codes && i < output_count; ++i) {
        if (!HasFp8Nan({rows - codes_size + i * row_size_bytes(), size_t{1} * codes_size}))
          continue;
        return InvalidArgument("{}: a weight of row {} is NaN; the checkpoint is damaged",
                               tensors_.codes.tensor.place, first_output + i);
      }
    }
    return absl::OkStatus();
  }

 private:
  static bool HasFp8Nan(std::string_view bytes) {
    return bytes.find('\x7F') != std::string_view::npos ||
           bytes.find('\xFF') != std::string_view::npos;
  }

  absl::Status WriteScales(int output, int input, char* block) const {
    const StoredTensor& scales = tensors_.scales;
    const int row = output / tensors_.group_height;
    const int group = input / tensors_.group_size;
    const size_t index = tensors_.has_transposed_scales ? group * scales.shape[1] + row
                                                        : row * scales.shape[1] + group;
    const size_t size = format_.coding.scale_size_bytes();
    bool is_finite = true;
    if (format_.coding.has_fp8_steps) {
      const std::string_view steps =
          scales.bytes.substr(index, format_.block_size / tensors_.group_size);
      std::memcpy(block, &tensors_.global_scale, size);
      std::ranges::copy(steps, block + size);
      is_finite = !HasFp8Nan(steps);
    } else {
      uint32_t bits = 0;
      std::memcpy(&bits, &scales.bytes[index * size], size);
      std::memcpy(block, &bits, size);
      is_finite = std::isfinite(WidenScaleBits(scales.type, bits));
    }
    if (const std::optional<PackedFields>& fields = tensors_.zero_points) {
      const size_t at = fields->OffsetOfOutput(row) + fields->OffsetOfColumn(group);
      const uint8_t bits = tensors_.are_zero_points_less_one ? PlusOne(*fields, at) : (*fields)[at];
      std::ranges::copy(zero_points_[bits], block + size);
    }
    if (is_finite) return absl::OkStatus();
    return InvalidArgument("{}: a scale of row {} is not finite; the checkpoint is damaged",
                           scales.place, output);
  }

  void WriteCodes(int first_output, int output_count, int first_input, char* to) const {
    const PackedFields& codes = tensors_.codes;
    const std::vector<int>& order = tensors_.input_order;
    const int size = format_.block_size;
    if (!codes.is_transposed && !codes.is_signed && order.empty()) {
      for (int i = 0; i < output_count; ++i, to += row_size_bytes()) {
        const size_t first = codes.OffsetOfOutput(first_output + i) + first_input;
        std::memcpy(to, &codes.tensor.bytes[first * codes.bit_count / 8],
                    size * codes.bit_count / 8);
      }
      return;
    }
    std::array<size_t, kOutputCount> outputs;
    for (int i = 0; i < output_count; ++i) outputs[i] = codes.OffsetOfOutput(first_output + i);
    const auto column_of = [&](int i) {
      return codes.OffsetOfColumn(order.empty() ? first_input + i : order[first_input + i]);
    };
    std::array<std::array<uint8_t, 256>, kOutputCount> tile;  // [output, byte]
    const int step = 8 / codes.bit_count;
    for (int byte = 0; byte < size / step; ++byte) {
      const size_t low = column_of(byte * step);
      const size_t high = column_of(byte * step + step - 1);
      for (int i = 0; i < output_count; ++i) {
        tile[i][byte] = codes[outputs[i] + low] | (step == 2 ? codes[outputs[i] + high] << 4 : 0);
      }
    }
    for (int i = 0; i < output_count; ++i, to += row_size_bytes()) {
      std::memcpy(to, tile[i].data(), size / step);
    }
  }

  const QuantizedTensors& tensors_;
  const WeightFormat format_;
  std::vector<std::string> zero_points_;  // As a block has them, by their stored bits.
};

}  // namespace

size_t PackedFields::OffsetOfOutput(int output) const {
  return OffsetAlong(*this, output, order != Order::kColumns, !is_transposed);
}

size_t PackedFields::OffsetOfColumn(int column) const {
  return OffsetAlong(*this, column, order == Order::kColumns, is_transposed);
}

absl::Status QuantizedTensors::ReadBlocks(int first_output, int output_count,
                                          std::string& blocks) const {
  const BlockWriter writer(*this);
  blocks.resize(output_count * writer.row_size_bytes());
  for (int first = 0; first < output_count; first += BlockWriter::kOutputCount) {
    RETURN_IF_ERROR(writer.Write(first_output + first,
                                 std::min(BlockWriter::kOutputCount, output_count - first),
                                 &blocks[first * writer.row_size_bytes()]));
  }
  return absl::OkStatus();
}

void QuantizedTensors::Release() const {
  codes.tensor.Release();
  scales.Release();
  if (zero_points) zero_points->tensor.Release();
}

}  // namespace lockstep::compute
