// The tensors of a GGUF model, in one file or split, mapped and checked against the files' sizes.

#pragma once

#include <filesystem>

#include "compute_service/checkpoint/stored_tensor.h"

namespace lockstep::compute {

// `path` is the first part. The tensors keep the file's names, and a shape counts weights, whatever
// the type. Those of vision and audio encoders are left out.
absl::StatusOr<StoredTensors> OpenGgufTensors(const std::filesystem::path& path);

}  // namespace lockstep::compute
