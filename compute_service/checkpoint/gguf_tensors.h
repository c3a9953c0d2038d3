// The tensors of a GGUF model, in one file or split, mapped and checked against the files' sizes.

#pragma once

#include <filesystem>

#include "common/gguf/gguf_file.h"
#include "compute_service/checkpoint/stored_tensor.h"

namespace lockstep::compute {

// `first` is the first part, opened from `path`. The tensors keep the file's names, and a shape
// counts weights, whatever the type. Those of vision and audio encoders are left out.
absl::StatusOr<StoredTensors> OpenGgufTensors(const std::filesystem::path& path,
                                              const GgufFile& first);

}  // namespace lockstep::compute
