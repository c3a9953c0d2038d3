#include "common/base/file.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include <array>
#include <cerrno>
#include <system_error>

#include "absl/cleanup/cleanup.h"
#include "common/base/utf8.h"

namespace lockstep {
namespace {

absl::Status SystemError(const std::filesystem::path& path, int number) {
  using enum absl::StatusCode;
  return Error(number == ENOENT   ? kNotFound
               : number == ENOMEM ? kResourceExhausted
                                  : kInvalidArgument,
               "{}: {}", path.string(), std::generic_category().message(number));
}

// `bytes` starts with its byte order mark.
absl::StatusOr<std::string> Utf16ToUtf8(std::string_view bytes) {
  if (bytes.size() % 2 != 0) return InvalidArgument("the UTF-16 text is cut short");
  const size_t high = bytes[0] == '\xFE' ? 0 : 1;
  const auto unit = [&](size_t at) -> char32_t {
    return static_cast<uint8_t>(bytes[at + high]) << 8 | static_cast<uint8_t>(bytes[at + 1 - high]);
  };
  std::string text;
  for (size_t at = 2; at < bytes.size(); at += 2) {
    char32_t code_point = unit(at);
    if ((code_point & 0xFC00) == 0xD800 && at + 2 < bytes.size() &&
        (unit(at + 2) & 0xFC00) == 0xDC00) {
      at += 2;
      code_point = 0x10000 + ((code_point & 0x3FF) << 10 | (unit(at) & 0x3FF));
    }
    if (IsSurrogate(code_point)) return InvalidArgument("byte {} is not valid UTF-16", at);
    AppendUtf8(code_point, text);
  }
  return text;
}

}  // namespace

absl::StatusOr<int> OpenForReading(const std::filesystem::path& path) {
  // Standard input may be a socket, which cannot be opened again by name.
  const int descriptor =
      path == "/dev/stdin" ? dup(STDIN_FILENO) : open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return SystemError(path, errno);
  return descriptor;
}

absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t max_size_bytes) {
  ASSIGN_OR_RETURN(const int descriptor, OpenForReading(path));
  const absl::Cleanup closer = [&] { close(descriptor); };
  std::string bytes;
  std::array<char, 1 << 16> buffer;
  while (true) {
    const ssize_t count = read(descriptor, buffer.data(), buffer.size());
    if (count == 0) return bytes;
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return SystemError(path, errno);
    if (bytes.size() + count > max_size_bytes) {
      return InvalidArgument("{}: larger than the limit of {} bytes", path.string(),
                             max_size_bytes);
    }
    bytes.append(buffer.data(), count);
  }
}

absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, size_t max_size_bytes) {
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(path, max_size_bytes));
  return At(path.string(), DecodeText(std::move(bytes)));
}

absl::StatusOr<std::string> DecodeText(std::string bytes) {
  if (bytes.starts_with("\xFF\xFE") || bytes.starts_with("\xFE\xFF")) return Utf16ToUtf8(bytes);
  if (bytes.starts_with(kByteOrderMark)) bytes.erase(0, kByteOrderMark.size());
  return bytes;
}

absl::StatusOr<MappedFile> MappedFile::Open(const std::filesystem::path& path) {
  const int descriptor = open(path.c_str(), O_RDONLY | O_CLOEXEC);
  if (descriptor < 0) return SystemError(path, errno);
  const absl::Cleanup closer = [&] { close(descriptor); };
  struct stat facts = {};
  if (fstat(descriptor, &facts) != 0) return SystemError(path, errno);
  if (S_ISDIR(facts.st_mode)) return SystemError(path, EISDIR);
  if (facts.st_size == 0) return MappedFile({});
  void* address = mmap(nullptr, facts.st_size, PROT_READ, MAP_PRIVATE, descriptor, 0);
  if (address == MAP_FAILED) return SystemError(path, errno);
  return MappedFile({static_cast<const char*>(address), static_cast<size_t>(facts.st_size)});
}

MappedFile::~MappedFile() {
  if (!bytes_.empty()) munmap(const_cast<char*>(bytes_.data()), bytes_.size());
}

void MappedFile::Release() const {
  madvise(const_cast<char*>(bytes_.data()), bytes_.size(), MADV_DONTNEED);
}

}  // namespace lockstep
