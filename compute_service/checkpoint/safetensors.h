// The tensors of a folder's safetensors files, one or sharded, mapped and checked against their
// headers. Immutable.

#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "common/base/file.h"
#include "compute_service/numerics/weight_formats.h"

namespace lockstep::compute {

// The format version that `lockstep convert` writes into a file's metadata. A file with another
// version is refused.
inline constexpr std::string_view kFormatVersionKey = "lockstep_format_version";
inline constexpr std::string_view kFormatVersion = "1";

// How much of a tensor to hold in memory at a time.
inline constexpr size_t kPieceSizeBytes = size_t{8} << 20;

// MXFP4's codes and scales are tensors of "U8".

struct StoredTensor {
  // Takes what has been read of its file out of the resident memory.
  void Release() const {
    if (file != nullptr) file->Release();
  }

  std::string place;  // The file and the tensor, for errors.
  NumberType type = NumberType::kFp32;
  std::vector<int64_t> shape;
  std::string_view bytes;                  // As many as the shape says. They may be unaligned.
  std::shared_ptr<const MappedFile> file;  // Null if the bytes are owned elsewhere.
};

struct StoredTensors {
  std::filesystem::path listing;  // The file that names them all: the only one, or the index.
  std::map<std::string, StoredTensor, std::less<>> by_name;
};

absl::StatusOr<StoredTensors> OpenSafetensors(const std::filesystem::path& folder);

}  // namespace lockstep::compute
