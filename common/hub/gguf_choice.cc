#include "common/hub/gguf_choice.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "common/gguf/gguf_file.h"

namespace lockstep {
namespace {

constexpr std::array kWordsOfOtherFiles = {"mmproj", "mtp-", "eagle3-", "dflash-", "dspark-"};

// An underscore continues a word, so that Q4_K does not find Q4_K_M.
bool HasWord(const std::string& path, std::string_view word) {
  const std::string text = " " + absl::AsciiStrToLower(path) + " ";
  const std::string wanted = absl::AsciiStrToLower(std::string(word));
  for (size_t at = text.find(wanted, 1); at != std::string::npos; at = text.find(wanted, at + 1)) {
    const char next = text[at + wanted.size()];
    if (!absl::ascii_isalnum(text[at - 1]) && !absl::ascii_isalnum(next) && next != '_')
      return true;
  }
  return false;
}

// Of several matches the shortest wins, so that Q4_K_M is preferred to UD-Q4_K_M.
const std::string* FindTagged(const std::vector<std::string>& models, std::string_view tag) {
  const std::string* best = nullptr;
  for (const std::string& model : models) {
    if (HasWord(model, tag) && (best == nullptr || model.size() < best->size())) best = &model;
  }
  return best;
}

}  // namespace

std::vector<std::string> GgufModelsIn(const Listing& listing) {
  std::vector<std::string> models;
  for (const auto& [path, file] : listing) {
    const std::string name = std::filesystem::path(path).filename();
    const auto has = [&](const char* word) { return name.find(word) != std::string::npos; };
    // Some models are named for the importance matrix that they were made with, after a mix such as
    // Q4_K_M.
    const size_t imatrix = name.find("imatrix");
    const bool is_imatrix =
        imatrix != std::string::npos && !absl::StrContains(name.substr(0, imatrix), "_");
    if (name.ends_with(".gguf") && !is_imatrix && !name.starts_with('.') &&
        std::ranges::none_of(kWordsOfOtherFiles, has) && GgufPartNames(path)[0] == path) {
      models.push_back(path);
    }
  }
  return models;
}

absl::StatusOr<std::vector<std::string>> ChooseGgufFiles(const Listing& listing,
                                                         std::string_view tag) {
  const std::vector<std::string> models = GgufModelsIn(listing);
  if (models.empty()) return NotFound("a tag chooses among GGUF files, but the model has none");
  const std::string* model = FindTagged(models, tag.empty() ? "Q4_K_M" : tag);
  if (model == nullptr && !tag.empty()) {
    return NotFound("no GGUF file has the tag \"{}\"; there are {}", tag, fmt::join(models, ", "));
  }
  if (model == nullptr) model = FindTagged(models, "Q8_0");
  std::vector<std::string> parts = GgufPartNames(model != nullptr ? *model : models[0]);
  for (const std::string& part : parts) {
    if (!listing.contains(part)) return NotFound("the part {} is missing", part);
  }
  return parts;
}

absl::StatusOr<std::filesystem::path> ModelInFolder(const std::filesystem::path& folder) {
  Listing listing;
  std::error_code error;
  for (std::filesystem::directory_iterator entry(folder, error), end; !error && entry != end;
       entry.increment(error)) {
    if (entry->path().extension() == ".safetensors") return folder;
    listing[entry->path().filename()] = {};
  }
  const std::vector<std::string> models = GgufModelsIn(listing);
  if (models.size() <= 1) return models.empty() ? folder : folder / models[0];
  return InvalidArgument("the folder has several GGUF models; name one of {}",
                         fmt::join(models, ", "));
}

}  // namespace lockstep
