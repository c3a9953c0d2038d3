// Reads files. Every error names the path.

#pragma once

#include <cstddef>
#include <filesystem>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace lockstep {

// The raw bytes of a file or a pipe. A file larger than `max_size_bytes` is refused.
absl::StatusOr<std::string> ReadFile(const std::filesystem::path& path, size_t max_size_bytes);

// As ReadFile, in UTF-8 and without a byte order mark. UTF-16 with a mark is converted, as
// PowerShell and Notepad write it. Line ends are kept.
absl::StatusOr<std::string> ReadTextFile(const std::filesystem::path& path, size_t max_size_bytes);

// The same for bytes that have been read already.
absl::StatusOr<std::string> DecodeText(std::string bytes);

// A descriptor for reading, which the caller must close.
absl::StatusOr<int> OpenForReading(const std::filesystem::path& path);

// A whole file, mapped read-only. Thread-safe.
class MappedFile {
 public:
  static absl::StatusOr<MappedFile> Open(const std::filesystem::path& path);

  MappedFile(MappedFile&& other) noexcept : bytes_(std::exchange(other.bytes_, {})) {}
  MappedFile& operator=(MappedFile&&) = delete;
  ~MappedFile();

  std::string_view bytes() const { return bytes_; }

  // Takes the pages read so far out of the process's resident memory. They stay readable.
  void Release() const;

 private:
  explicit MappedFile(std::string_view bytes) : bytes_(bytes) {}

  std::string_view bytes_;
};

}  // namespace lockstep
