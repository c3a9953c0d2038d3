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

absl::Status GgufRefusal();

// PEFT saves this file with every adapter, and transformers applies an adapter that it finds.
inline constexpr char kAdapterConfig[] = "adapter_config.json";
absl::Status AdapterRefusal();

// Calls `provide` with the names of the needed files, each of them listed and safe. It must leave
// them in `folder`. Shards come in a second call, since their index names them.
absl::Status ProvideNeededFiles(
    const Listing& listing, ModelFiles files, const std::filesystem::path& folder,
    const std::function<absl::Status(std::span<const std::string>)>& provide);

}  // namespace lockstep
