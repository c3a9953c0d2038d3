// Reads a model from GGUF. Its metadata is turned into the settings of a config.json and its
// tensors are found under their GGUF names, so that each family's own code reads both formats.

#pragma once

#include <filesystem>

#include "compute_service/model/checkpoint.h"

namespace lockstep::compute {

// `path` is the model's first part. An error names the file, and the key or tensor.
absl::StatusOr<ModelSpec> ReadGgufModelSpec(const std::filesystem::path& path);
absl::StatusOr<Checkpoint> OpenGgufCheckpoint(const std::filesystem::path& path);

}  // namespace lockstep::compute
