// The files of one commit of a model, and which of them Lockstep needs.

#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <span>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/hub/hub.h"

namespace lockstep {

struct ListedFile {
  uint64_t size_bytes = 0;
  std::string git_blob_id;
  // Only large (LFS) files have this. Their blob id is then that of the pointer file.
  std::string sha256;
  std::string xet_hash;  // Kept for huggingface_hub.

  // The hash of the content, which is also its name in the cache.
  const std::string& checksum() const { return sha256.empty() ? git_blob_id : sha256; }
  // A hub hides the hashes of a gated model.
  bool HasChecksum() const;
};

using Listing = std::map<std::string, ListedFile>;  // By path.

// Whether `text` is `size` lower-case hex digits.
bool IsHex(std::string_view text, size_t size);

// Whether `path` is plain text that stays below the folder that it is joined to.
bool IsSafeRelativePath(std::string_view path);

// PEFT saves this file with every adapter, and transformers applies an adapter that it finds.
inline constexpr char kAdapterConfig[] = "adapter_config.json";
absl::Status AdapterRefusal();

struct WantedFiles {
  ModelFiles kind = ModelFiles::kAll;
  std::string gguf_tag;  // If it is not empty, a GGUF file is wanted even where safetensors exist.
};

// Whether the needed files are GGUF files, which hold the settings and the tokenizer too.
bool NeedsGguf(const Listing& listing, const WantedFiles& files);

// What to open once the needed files are in `folder`: that folder, or a GGUF file in it.
absl::StatusOr<std::filesystem::path> ModelPathIn(const std::filesystem::path& folder,
                                                  const Listing& listing, const WantedFiles& files);

// Calls `provide` with the names of the needed files, each of them listed and safe. It must leave
// them in `folder`. Shards come in a second call, since their index names them.
absl::Status ProvideNeededFiles(
    const Listing& listing, const WantedFiles& files, const std::filesystem::path& folder,
    const std::function<absl::Status(std::span<const std::string>)>& provide);

}  // namespace lockstep
