// The table of weight formats, and the scalar decoder of each. Every weight widens to FP32 exactly.
//
// To add a format, add it to NumberType. Every switch over that type lists all its values and has
// no default, so the compiler then names each place that needs code: the table, the scalar decoder,
// and the decoders of the back ends. A format with scales also needs their use in the products, and
// its tensors in checkpoint/.

#pragma once

#include <array>
#include <cstdlib>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "compute_service/numerics/formats.h"
#include "compute_service/numerics/mxfp4.h"

namespace lockstep::compute {

// No checkpoint holds kInt8. It is the format of the certified head's approximate copy, whose
// scales are kept apart.
enum class NumberType { kBf16, kFp16, kFp32, kMxfp4, kInt8 };

struct WeightFormat {
  const char* name = nullptr;
  // Stands for the format in a model's fingerprint, so it never changes.
  int fingerprint_id = 0;
  // The `dtype` of its tensors in a safetensors file; null if no file holds it.
  const char* safetensors_type = nullptr;
  // The size of one element of such a tensor.
  int element_size_bytes = 0;
  // How many neighbouring weights of a row share a scale; 1 if there are no scales.
  int block_size = 1;
  // A floating-point format, which the 16-bit and tensor-core modes round to their own.
  bool is_float = false;
  // With --precision int8, these weights are multiplied by activations that are rounded to int8.
  bool has_int8_products = false;

  constexpr bool is_quantized() const { return block_size > 1; }
};

constexpr WeightFormat FormatOf(NumberType type) {
  switch (type) {
    case NumberType::kBf16:
      return {"BF16", 0, "BF16", 2, 1, true, false};
    case NumberType::kFp16:
      return {"FP16", 1, "F16", 2, 1, true, false};
    case NumberType::kFp32:
      return {"FP32", 2, "F32", 4, 1, true, false};
    case NumberType::kMxfp4:
      return {"MXFP4", 3, "U8", 1, kMxfp4BlockSize, false, true};
    case NumberType::kInt8:
      return {"int8", 4, nullptr, 1, 1, false, false};
  }
  return {};
}

// Every value of NumberType, in order.
std::vector<NumberType> AllNumberTypes();

constexpr size_t SizeBytes(NumberType type) { return FormatOf(type).element_size_bytes; }

// The format in which a device holds weights that the checkpoint has as `stored`.
constexpr NumberType TypeInMemory(Precision precision, NumberType stored) {
  const bool narrows = Has16Bits(precision) || SumsAsTensorCores(precision);
  if (!narrows || !FormatOf(stored).is_float) return stored;
  return precision == Precision::kFp16 ? NumberType::kFp16 : NumberType::kBf16;
}

// Calls visit(T{}) with the C++ type of one weight. The format must not be quantized.
template <typename Visit>
auto VisitNumberType(NumberType type, Visit visit) {
  switch (type) {
    case NumberType::kBf16:
      return visit(Bf16{});
    case NumberType::kFp16:
      return visit(Fp16{});
    case NumberType::kFp32:
      return visit(float{});
    case NumberType::kInt8:
      return visit(int8_t{});
    case NumberType::kMxfp4:
      break;
  }
  std::abort();
}

// The scalar decoder, which defines the value of each weight. `values` and `scales` hold whole
// blocks as a checkpoint stores them, and need not be aligned.
std::vector<float> DecodeWeights(NumberType type, std::string_view values,
                                 std::string_view scales = {});

// The bytes of an array of `type`, which must be a floating-point format.
std::string NarrowedTo(NumberType type, std::span<const float> values);

}  // namespace lockstep::compute
