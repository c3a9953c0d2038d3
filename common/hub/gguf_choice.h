// Chooses one model among the GGUF files of a repository or a folder.

#pragma once

#include <filesystem>
#include <string>
#include <string_view>
#include <vector>

#include "common/hub/listing.h"

namespace lockstep {

// The first part of each model. Projectors, importance matrices and draft heads are left out.
std::vector<std::string> GgufModelsIn(const Listing& listing);

// Returns the parts of the model whose path has `tag` as a whole word, in any case. Without a tag
// it takes Q4_K_M, else Q8_0, else the first model, as llama.cpp does.
absl::StatusOr<std::vector<std::string>> ChooseGgufFiles(const Listing& listing,
                                                         std::string_view tag);

// The model in a folder that has GGUF files and no safetensors; or else the folder itself. Several
// models are an error, since they may have nothing in common.
absl::StatusOr<std::filesystem::path> ModelInFolder(const std::filesystem::path& folder);

}  // namespace lockstep
