#include "compute_service/checkpoint/safetensors.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <set>

#include "common/base/json_access.h"

namespace lockstep::compute {
namespace {

namespace fs = std::filesystem;

constexpr uint64_t kMaxHeaderSizeBytes = 100'000'000;  // The format's own limit.

struct ElementType {
  std::string_view name;
  int size_bytes;
  NumberType type;
};

absl::StatusOr<ElementType> ParseType(std::string_view name) {
  for (const NumberType type : AllNumberTypes()) {
    const WeightFormat format = FormatOf(type);
    const char* own = format.safetensors_type;
    if (own != nullptr && name == own) return ElementType{own, format.element_size_bytes, type};
  }
  // Their meaning depends on the quantized matrix that they are part of.
  for (const auto& [own, size_bytes] :
       {std::pair("I8", 1), {"I32", 4}, {"I64", 8}, {"F8_E4M3", 1}}) {
    if (name == own) return ElementType{own, size_bytes, NumberType::kInt8};
  }
  return InvalidArgument(
      "its type \"{}\" is not supported; use a checkpoint in BF16, F16, F32, F8_E4M3, MXFP4, "
      "NVFP4, AWQ, GPTQ or compressed-tensors",
      name);
}

// `data` is what follows the header.
absl::StatusOr<StoredTensor> ParseTensor(const json::value& entry, std::string_view data) {
  ASSIGN_OR_RETURN(const ElementType element, ParseType(StringOf(Member(entry, "dtype"))));
  StoredTensor tensor = {.type = element.type, .type_name = element.name};
  int64_t size_bytes = element.size_bytes;
  for (const json::value& dimension : ItemsOf(Member(entry, "shape"))) {
    tensor.shape.push_back(IntegerOf(dimension).value_or(0));
    if (tensor.shape.back() < 1 ||
        __builtin_mul_overflow(size_bytes, tensor.shape.back(), &size_bytes)) {
      return InvalidArgument("its shape {} is empty or invalid", WriteJson(Member(entry, "shape")));
    }
  }
  const std::span<const json::value> offsets = ItemsOf(Member(entry, "data_offsets"));
  const int64_t begin = offsets.size() == 2 ? IntegerOf(offsets[0]).value_or(-1) : -1;
  const int64_t end = offsets.size() == 2 ? IntegerOf(offsets[1]).value_or(-1) : -1;
  if (begin < 0 || end < begin || end - begin != size_bytes) {
    return InvalidArgument("its shape [{}] takes {} bytes, but its data_offsets are {}",
                           fmt::join(tensor.shape, ", "), size_bytes,
                           WriteJson(Member(entry, "data_offsets")));
  }
  if (static_cast<uint64_t>(end) > data.size()) {
    return InvalidArgument(
        "it ends {} bytes past the end of the file, which is truncated; download it again",
        end - data.size());
  }
  tensor.bytes = data.substr(begin, size_bytes);
  return tensor;
}

absl::StatusOr<std::string_view> HeaderOf(std::string_view bytes) {
  if (bytes.starts_with("GGUF")) {
    return InvalidArgument("this is a GGUF file; use its own path as the model");
  }
  if (bytes.starts_with("version https://git-lfs")) {
    return InvalidArgument("this is a Git LFS pointer, not the weights; run `git lfs pull`");
  }
  uint64_t size_bytes = 0;
  std::memcpy(&size_bytes, bytes.empty() ? "" : bytes.data(),
              std::min(bytes.size(), sizeof size_bytes));
  if (size_bytes > kMaxHeaderSizeBytes) return InvalidArgument("this is not a safetensors file");
  if (bytes.size() < sizeof size_bytes + size_bytes) {
    return InvalidArgument(
        "the file is truncated within its header, at {} bytes; download it again", bytes.size());
  }
  return bytes.substr(sizeof size_bytes, size_bytes);
}

absl::Status AddFile(const fs::path& path, StoredTensors& tensors) {
  ASSIGN_OR_RETURN(MappedFile opened, MappedFile::Open(path));
  const auto file = std::make_shared<const MappedFile>(std::move(opened));
  ASSIGN_OR_RETURN(const std::string_view header, At(path.string(), HeaderOf(file->bytes())));
  ASSIGN_OR_RETURN(const json::value entries, At(path.string() + ": header", ParseJson(header)));
  const std::string_view data = file->bytes().substr(sizeof(uint64_t) + header.size());

  const json::value& version = Member(Member(entries, "__metadata__"), kFormatVersionKey);
  if (!version.is_null() && StringOf(version) != kFormatVersion) {
    return InvalidArgument(
        "{}: its format version is {}, but this Lockstep reads only {}; upgrade it", path.string(),
        WriteJson(version), kFormatVersion);
  }

  std::vector<std::pair<std::string, StoredTensor>> added;
  for (const json::key_value_pair& entry : MembersOf(entries)) {
    const std::string name = entry.key();
    if (name == "__metadata__") continue;
    const std::string place = fmt::format("{}: tensor \"{}\"", path.string(), name);
    ASSIGN_OR_RETURN(StoredTensor tensor, At(place, ParseTensor(entry.value(), data)));
    tensor.place = place;
    tensor.file = file;
    added.emplace_back(name, std::move(tensor));
  }
  return tensors.Add(std::move(added));
}

absl::Status AddShards(const fs::path& index_path, StoredTensors& tensors) {
  ASSIGN_OR_RETURN(const json::value index, ReadOptionalJsonObject(index_path));
  std::set<std::string_view> opened;
  for (const json::key_value_pair& entry : MembersOf(Member(index, "weight_map"))) {
    const std::string_view name = entry.key();
    const std::string_view shard = StringOf(entry.value());
    const std::string place = fmt::format("{}: tensor \"{}\"", index_path.string(), name);
    if (shard.empty() || shard.find('/') != std::string_view::npos) {
      return InvalidArgument("{}: {} is not a file of this folder", place,
                             WriteJson(entry.value()));
    }
    if (opened.insert(shard).second) {
      const absl::Status status = AddFile(index_path.parent_path() / shard, tensors);
      RETURN_IF_ERROR(absl::IsNotFound(status) ? At(place, status) : status);
    }
    if (!tensors.by_name.contains(name)) return InvalidArgument("{}: {} lacks it", place, shard);
  }
  return absl::OkStatus();
}

absl::Status NoWeightsError(const fs::path& folder) {
  std::error_code ignored;
  for (const fs::directory_entry& entry : fs::directory_iterator(folder, ignored)) {
    const fs::path extension = entry.path().extension();
    if (extension == ".bin" || extension == ".pth") {
      return InvalidArgument(
          "{}: pickled PyTorch weights are not supported; use the model's safetensors",
          entry.path().string());
    }
  }
  return NotFound("{}: there is no model.safetensors or model.safetensors.index.json",
                  folder.string());
}

}  // namespace

absl::StatusOr<StoredTensors> OpenSafetensors(const fs::path& folder) {
  std::error_code ignored;
  StoredTensors tensors = {.listing = folder / "model.safetensors"};
  if (fs::exists(tensors.listing, ignored)) {
    RETURN_IF_ERROR(AddFile(tensors.listing, tensors));
    return tensors;
  }
  tensors.listing += ".index.json";
  if (!fs::exists(tensors.listing, ignored)) return NoWeightsError(folder);
  RETURN_IF_ERROR(AddShards(tensors.listing, tensors));
  return tensors;
}

}  // namespace lockstep::compute
