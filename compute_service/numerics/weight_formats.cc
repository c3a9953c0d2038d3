#include "compute_service/numerics/weight_formats.h"

#include <cstring>

#include "compute_service/numerics/grouped_weights.h"

namespace lockstep::compute {
namespace {

template <typename T>
std::vector<float> DecodeElements(std::string_view bytes) {
  std::vector<float> weights(bytes.size() / sizeof(T));
  for (size_t i = 0; i < weights.size(); ++i) {
    T element;
    std::memcpy(&element, &bytes[i * sizeof element], sizeof element);
    weights[i] = Widen(element);
  }
  return weights;
}

std::vector<float> DecodeMxfp4(std::string_view codes, std::string_view scales) {
  const auto bytes_of = [](std::string_view text) {
    return std::span(reinterpret_cast<const uint8_t*>(text.data()), text.size());
  };
  const Mxfp4Values blocks = {bytes_of(codes), bytes_of(scales)};
  std::vector<float> weights(scales.size() * kMxfp4BlockSize);
  for (size_t i = 0; i < weights.size(); ++i) weights[i] = blocks[i];
  return weights;
}

std::vector<float> DecodeGrouped(NumberType type, BlockForm form, std::string_view blocks) {
  std::vector<float> weights;
  for (const WeightGroup& group : DecodeGroups(type, form, blocks)) {
    for (int i = 0; i < group.size; ++i) weights.push_back(group[i]);
  }
  return weights;
}

template <typename Round>
std::string EncodeElements(std::span<const float> values, Round round) {
  constexpr size_t kSizeBytes = sizeof(round(0.f));
  std::string bytes(values.size() * kSizeBytes, '\0');
  for (size_t i = 0; i < values.size(); ++i) {
    const auto element = round(values[i]);
    std::memcpy(&bytes[i * kSizeBytes], &element, kSizeBytes);
  }
  return bytes;
}

}  // namespace

std::vector<NumberType> AllNumberTypes() {
  std::vector<NumberType> types;
  for (int i = 0; FormatOf(NumberType{i}).name != nullptr; ++i) types.push_back(NumberType{i});
  return types;
}

std::vector<NumberType> AllGroupedTypes() {
  std::vector<NumberType> types = AllNumberTypes();
  std::erase_if(types, [](NumberType type) { return !FormatOf(type).is_grouped(); });
  return types;
}

std::vector<float> DecodeWeights(NumberType type, std::string_view values, std::string_view scales,
                                 BlockForm form) {
  switch (type) {
    case NumberType::kBf16:
      return DecodeElements<Bf16>(values);
    case NumberType::kFp16:
      return DecodeElements<Fp16>(values);
    case NumberType::kFp32:
      return DecodeElements<float>(values);
    case NumberType::kMxfp4:
      return DecodeMxfp4(values, scales);
    case NumberType::kInt8:
      return DecodeElements<int8_t>(values);
    case LOCKSTEP_GROUPED_TYPES:
      return DecodeGrouped(type, form, values);
  }
  std::abort();
}

std::string NarrowedTo(NumberType type, std::span<const float> values) {
  switch (type) {
    case NumberType::kBf16:
      return EncodeElements(values, [](float value) { return RoundToBf16(value); });
    case NumberType::kFp16:
      return EncodeElements(values, [](float value) { return RoundToFp16(value); });
    case NumberType::kFp32:
      return EncodeElements(values, [](float value) { return value; });
    case NumberType::kMxfp4:
    case NumberType::kInt8:
    case LOCKSTEP_GROUPED_TYPES:
      break;
  }
  std::abort();
}

}  // namespace lockstep::compute
