#include "common/gguf/gguf_file.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>
#include <fstream>

#include "absl/strings/numbers.h"
#include "common/base/json_access.h"
#include "common/base/rounding.h"

namespace lockstep {
namespace {

constexpr std::string_view kMagic = "GGUF";
// Far above what any model has. They bound the time and memory that a damaged file can cost.
constexpr uint64_t kMaxEntryCount = 1 << 16;
constexpr uint64_t kMaxItemCount = 1 << 22;
constexpr size_t kMaxHeaderSizeBytes = size_t{256} << 20;
constexpr size_t kMaxNameSizeBytes = 1024;
constexpr uint32_t kMaxDimensionCount = 4;

// The numbers are the file's.
enum class ValueType : uint32_t {
  kUint8,
  kInt8,
  kUint16,
  kInt16,
  kUint32,
  kInt32,
  kFloat32,
  kBool,
  kString,
  kArray,
  kUint64,
  kInt64,
  kFloat64
};

// Reads little-endian fields in order. After an error it returns zeros and keeps the first error.
class FieldReader {
 public:
  explicit FieldReader(std::string_view bytes) : rest_(bytes) {}

  std::string_view Bytes(uint64_t count) {
    if (count > rest_.size()) {
      Fail(InvalidArgument("the header is truncated or damaged; download the file again"));
    }
    if (!ok()) return {};
    const std::string_view bytes = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return bytes;
  }

  template <typename T>
  T Number() {
    T number = {};
    Bytes(sizeof number).copy(reinterpret_cast<char*>(&number), sizeof number);
    return number;
  }

  uint64_t Count(std::string_view noun, uint64_t max) {
    const auto count = Number<uint64_t>();
    if (count > max) Fail(InvalidArgument("there are {} {}; the limit is {}", count, noun, max));
    return ok() ? count : 0;
  }

  std::string_view String() { return Bytes(Number<uint64_t>()); }
  std::string_view Name() { return Bytes(Count("bytes in a name", kMaxNameSizeBytes)); }

  // Reads a type and its value. With a null `value`, it only moves past them.
  void TypedValue(json::value* value) {
    const auto type = Number<ValueType>();
    if (type != ValueType::kArray) return Item(type, value);
    const auto item_type = Number<ValueType>();
    const uint64_t count = Count("items in its array", kMaxItemCount);
    if (value != nullptr) value->emplace_array().resize(count);
    for (uint64_t i = 0; i < count && ok(); ++i) {
      Item(item_type, value != nullptr ? &value->get_array()[i] : nullptr);
    }
  }

  void Fail(const absl::Status& error) { status_.Update(error); }
  bool ok() const { return status_.ok(); }
  const absl::Status& status() const { return status_; }
  const char* position() const { return rest_.data(); }

 private:
  void Item(ValueType type, json::value* value) {
    const auto set = [&](auto item) {
      if (value != nullptr) *value = item;
    };
    const auto set_integer = [&](int64_t integer) { set(integer); };
    const auto set_real = [&](double real) {
      if (std::isfinite(real)) return set(real);
      set(std::isnan(real) ? "NaN" : "infinite");
    };
    switch (type) {
      case ValueType::kUint8:
        return set_integer(Number<uint8_t>());
      case ValueType::kInt8:
        return set_integer(Number<int8_t>());
      case ValueType::kUint16:
        return set_integer(Number<uint16_t>());
      case ValueType::kInt16:
        return set_integer(Number<int16_t>());
      case ValueType::kUint32:
        return set_integer(Number<uint32_t>());
      case ValueType::kInt32:
        return set_integer(Number<int32_t>());
      case ValueType::kUint64:
        return set_integer(static_cast<int64_t>(std::min<uint64_t>(Number<uint64_t>(), INT64_MAX)));
      case ValueType::kInt64:
        return set_integer(Number<int64_t>());
      case ValueType::kFloat32:
        return set_real(Number<float>());
      case ValueType::kFloat64:
        return set_real(Number<double>());
      case ValueType::kBool:
        return set(Number<uint8_t>() != 0);
      case ValueType::kString:
        return set(json::string_view(String()));
      case ValueType::kArray:
        break;
    }
    Fail(InvalidArgument("its value has the unsupported type {}", static_cast<uint32_t>(type)));
  }

  std::string_view rest_;
  absl::Status status_;
};

absl::Status CheckMagicAndVersion(std::string_view bytes, FieldReader& reader) {
  if (bytes.starts_with("version https://git-lfs")) {
    return InvalidArgument("this is a Git LFS pointer, not the model; run `git lfs pull`");
  }
  if (reader.Bytes(kMagic.size()) != kMagic) return InvalidArgument("this is not a GGUF file");
  const auto version = reader.Number<uint32_t>();
  RETURN_IF_ERROR(reader.status());
  if (version == 2 || version == 3) return absl::OkStatus();
  if (version == 3U << 24)
    return InvalidArgument("the file is big-endian; use a little-endian one");
  return InvalidArgument("the file has GGUF version {}; versions 2 and 3 are supported", version);
}

GgufFile::Tensor ReadTensorEntry(FieldReader& reader, uint64_t alignment) {
  GgufFile::Tensor tensor = {.name = reader.Name()};
  const auto count = reader.Number<uint32_t>();
  if (count < 1 || count > kMaxDimensionCount) {
    reader.Fail(InvalidArgument("it has {} dimensions, but must have 1 to 4", count));
  }
  for (uint32_t i = 0; i < count && reader.ok(); ++i) {
    const auto size = reader.Number<int64_t>();
    if (size < 1) reader.Fail(InvalidArgument("it has a dimension of {}", size));
    tensor.shape.insert(tensor.shape.begin(), size);
  }
  tensor.type_id = reader.Number<uint32_t>();
  tensor.offset_bytes = reader.Number<uint64_t>();
  if (tensor.offset_bytes % alignment != 0) {
    reader.Fail(InvalidArgument("its offset {} is no multiple of the alignment, {}",
                                tensor.offset_bytes, alignment));
  }
  return tensor;
}

}  // namespace

bool IsGgufFile(const std::filesystem::path& path) {
  std::error_code ignored;
  if (!std::filesystem::is_regular_file(path, ignored)) return false;
  std::string start(kMagic.size(), '\0');
  std::ifstream(path, std::ios::binary).read(start.data(), std::ssize(start));
  return start == kMagic || path.extension() == ".gguf";
}

std::vector<std::string> GgufPartNames(std::string_view name) {
  constexpr std::string_view kExample = "-00001-of-00003.gguf";
  const auto alike = [](char letter, char example) {
    const auto is_digit = [](char each) { return each >= '0' && each <= '9'; };
    return is_digit(example) ? is_digit(letter) : letter == example;
  };
  const size_t stem_size = name.size() - std::min(name.size(), kExample.size());
  int count = 0;
  if (!std::ranges::equal(name.substr(stem_size), kExample, alike) ||
      !absl::SimpleAtoi(std::string(name.substr(stem_size + 10, 5)), &count) || count == 0) {
    return {std::string(name)};
  }
  std::vector<std::string> names(count);
  for (int part = 0; part < count; ++part) {
    names[part] = fmt::format("{}-{:05}-of-{:05}.gguf", name.substr(0, stem_size), part + 1, count);
  }
  return names;
}

absl::StatusOr<GgufFile> GgufFile::Open(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(MappedFile mapping, MappedFile::Open(path));
  GgufFile file;
  file.mapping_ = std::make_shared<const MappedFile>(std::move(mapping));
  RETURN_IF_ERROR(At(path.string(), file.ReadHeader()));
  return file;
}

absl::Status GgufFile::ReadHeader() {
  const std::string_view bytes = mapping_->bytes();
  FieldReader reader(bytes.substr(0, kMaxHeaderSizeBytes));
  RETURN_IF_ERROR(CheckMagicAndVersion(bytes, reader));
  const uint64_t tensor_count = reader.Count("tensors", kMaxEntryCount);
  const uint64_t key_count = reader.Count("keys", kMaxEntryCount);
  RETURN_IF_ERROR(reader.status());
  for (uint64_t i = 0; i < key_count; ++i) {
    const std::string_view key = reader.Name();
    RETURN_IF_ERROR(reader.status());
    const char* begin = reader.position();
    reader.TypedValue(nullptr);
    if (!values_.emplace(key, std::string_view(begin, reader.position())).second) {
      reader.Fail(InvalidArgument("it stands twice"));
    }
    if (!reader.ok()) return At(fmt::format("key {:?}", key), reader.status());
  }

  const json::value stated = Value("general.alignment");
  const auto alignment =
      static_cast<uint64_t>(stated.is_null() ? 32 : IntegerOf(stated).value_or(0));
  if (!std::has_single_bit(alignment) || alignment > kMaxHeaderSizeBytes) {
    return InvalidArgument("general.alignment must be a small power of two");
  }
  for (uint64_t i = 0; i < tensor_count; ++i) {
    const Tensor& tensor = tensors_.emplace_back(ReadTensorEntry(reader, alignment));
    if (!reader.ok()) return At(fmt::format("tensor {:?}", tensor.name), reader.status());
  }
  const size_t header_size_bytes = reader.position() - bytes.data();
  data_ = bytes.substr(std::min(bytes.size(), RoundUp(header_size_bytes, alignment)));
  return absl::OkStatus();
}

json::value GgufFile::Value(std::string_view key) const {
  json::value value;
  if (const auto found = values_.find(key); found != values_.end()) {
    FieldReader(found->second).TypedValue(&value);
  }
  return value;
}

bool GgufFile::HasKeyStartingWith(std::string_view prefix) const {
  const auto next = values_.lower_bound(prefix);
  return next != values_.end() && next->first.starts_with(prefix);
}

}  // namespace lockstep
