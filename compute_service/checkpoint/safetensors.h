// The tensors of a folder's safetensors files, one or sharded, mapped and checked against their
// headers. Immutable.

#pragma once

#include <filesystem>
#include <string_view>

#include "compute_service/checkpoint/stored_tensor.h"

namespace lockstep::compute {

// The format version that `lockstep convert` writes into a file's metadata. A file with another
// version is refused.
inline constexpr std::string_view kFormatVersionKey = "lockstep_format_version";
inline constexpr std::string_view kFormatVersion = "1";

// MXFP4's codes and scales are tensors of "U8".
absl::StatusOr<StoredTensors> OpenSafetensors(const std::filesystem::path& folder);

}  // namespace lockstep::compute
