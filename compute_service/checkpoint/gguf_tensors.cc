#include "compute_service/checkpoint/gguf_tensors.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "common/base/json_access.h"
#include "common/gguf/gguf_file.h"

namespace lockstep::compute {
namespace {

// The types that GGUF defines and Lockstep cannot run, so that an error can name them.
constexpr auto kOtherGgufTypes = std::to_array<std::pair<uint32_t, const char*>>({{9, "Q8_1"},
                                                                                  {15, "Q8_K"},
                                                                                  {16, "IQ2_XXS"},
                                                                                  {17, "IQ2_XS"},
                                                                                  {19, "IQ1_S"},
                                                                                  {22, "IQ2_S"},
                                                                                  {24, "I8"},
                                                                                  {25, "I16"},
                                                                                  {26, "I32"},
                                                                                  {27, "I64"},
                                                                                  {28, "F64"},
                                                                                  {29, "IQ1_M"},
                                                                                  {34, "TQ1_0"},
                                                                                  {35, "TQ2_0"},
                                                                                  {40, "NVFP4"},
                                                                                  {41, "Q1_0"},
                                                                                  {42, "Q2_0"},
                                                                                  {43, "F8_E4M3"}});

absl::StatusOr<NumberType> FindGgufType(uint32_t id) {
  std::vector<std::string_view> supported;
  for (const NumberType type : AllNumberTypes()) {
    const WeightFormat format = FormatOf(type);
    if (format.gguf_id == int64_t{id}) return type;
    if (format.gguf_id >= 0) supported.emplace_back(format.name);
  }
  const auto other = std::ranges::find(kOtherGgufTypes, id, [](auto each) { return each.first; });
  return InvalidArgument("its type {} is not supported; use a file whose tensors are in {}",
                         other != kOtherGgufTypes.end() ? other->second : std::to_string(id),
                         fmt::join(supported, ", "));
}

absl::StatusOr<StoredTensor> LocateTensor(const GgufFile& file, const GgufFile::Tensor& entry) {
  ASSIGN_OR_RETURN(const NumberType type, FindGgufType(entry.type_id));
  const WeightFormat format = FormatOf(type);
  if (entry.shape.back() % format.block_size != 0) {
    return InvalidArgument("rows of {} weights are no whole number of {} blocks",
                           entry.shape.back(), format.name);
  }
  std::vector<int64_t> factors = entry.shape;
  factors.back() /= format.block_size;
  uint64_t size_bytes = format.block_size_bytes;
  bool overflows = false;
  for (const int64_t factor : factors) {
    overflows |= __builtin_mul_overflow(size_bytes, factor, &size_bytes);
  }
  uint64_t end = 0;
  if (overflows || __builtin_add_overflow(entry.offset_bytes, size_bytes, &end)) {
    return InvalidArgument("its shape [{}] or its offset is impossibly large",
                           fmt::join(entry.shape, ", "));
  }
  if (end > file.data().size()) {
    return InvalidArgument(
        "it ends {} bytes past the end of the file, which is truncated; download it again",
        end - file.data().size());
  }
  return StoredTensor{.type = type,
                      .shape = entry.shape,
                      .bytes = file.data().substr(entry.offset_bytes, size_bytes),
                      .file = file.mapping(),
                      .type_name = format.name};
}

absl::Status AddGgufPart(const std::string& path, const GgufFile& file, StoredTensors& tensors) {
  std::vector<std::pair<std::string, StoredTensor>> added;
  for (const GgufFile::Tensor& entry : file.tensors()) {
    const std::string_view name = entry.name;
    if (name.starts_with("v.") || name.starts_with("mm.") || name.starts_with("a.")) continue;
    const std::string place = fmt::format("{}: tensor {:?}", path, name);
    ASSIGN_OR_RETURN(StoredTensor tensor, At(place, LocateTensor(file, entry)));
    tensor.place = place;
    added.emplace_back(name, std::move(tensor));
  }
  return tensors.Add(std::move(added));
}

}  // namespace

absl::StatusOr<StoredTensors> OpenGgufTensors(const std::filesystem::path& path,
                                              const GgufFile& first) {
  StoredTensors tensors = {.listing = path, .is_gguf = true};
  const std::vector<std::string> parts = GgufPartNames(path.string());
  for (int64_t index = 0; index < std::ssize(parts); ++index) {
    ASSIGN_OR_RETURN(const GgufFile file,
                     parts[index] == path ? first : GgufFile::Open(parts[index]));
    const int64_t number = IntegerOf(file.Value("split.no")).value_or(0);
    const int64_t count = std::max<int64_t>(1, IntegerOf(file.Value("split.count")).value_or(1));
    if (number != index || count != std::ssize(parts)) {
      return InvalidArgument(
          "{}: its split.no is {} and its split.count {}, which its name does not say; the parts "
          "of a split model must keep names such as NAME-00001-of-{:05}.gguf",
          parts[index], number, count, count);
    }
    RETURN_IF_ERROR(AddGgufPart(parts[index], file, tensors));
  }
  return tensors;
}

}  // namespace lockstep::compute
