// Turns a model's name into files on disk, downloading them from a Hugging Face hub if need be.
// The cache is huggingface_hub's: each reads what the other wrote, and both may run at once.
// Thread-safe.

#pragma once

#include <chrono>
#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "common/base/status.h"

namespace lockstep {

enum class ModelFiles {
  kAll,        // Configuration, tokenizer, chat template and weights.
  kTokenizer,  // All but the weights.
};

struct HubOptions {
  // Reads huggingface_hub's variables, which docs/models.md lists.
  static HubOptions FromEnvironment();

  std::string endpoint = "https://huggingface.co";
  std::filesystem::path cache_folder;
  std::string token;    // Sent to the endpoint's own host alone.
  std::string ca_file;  // Empty for the system's certificates.
  bool offline = false;
  bool show_progress = true;  // On standard error, where notices go in any case.
  // A transfer that stands still for this long is tried again.
  std::chrono::seconds stall_timeout{30};
  // The most consecutive attempts that receive no new byte. The delay between them doubles.
  int max_attempt_count = 4;
  std::chrono::milliseconds first_retry_delay{500};
  // The longest wait that the hub may ask for. Its quotas are for five minutes.
  std::chrono::seconds max_asked_delay{360};
  // If set, it sees the folder once config.json is there, and may refuse the rest of the download.
  std::function<absl::Status(const std::filesystem::path&)> check_configuration;
};

struct ModelLocation {
  std::filesystem::path path;  // A folder, or a GGUF file: the first, if the model is split.
  std::string commit;          // Empty for a path that the user named.
};

// `model` is a folder, a GGUF file, or a name such as "HuggingFaceTB/SmolLM2-135M-Instruct". A name
// may be followed by ":TAG", which chooses a GGUF file, and by
// "@revision". A downloaded folder holds each of `files` whole and checked. A cached model is used
// when the hub cannot be reached, or its update fails. The user's mistakes are NotFound,
// InvalidArgument or PermissionDenied; the network's are Unavailable or DataLoss; a cache that
// cannot be written is FailedPrecondition.
absl::StatusOr<ModelLocation> ResolveModel(
    std::string_view model, ModelFiles files = ModelFiles::kAll,
    const HubOptions& options = HubOptions::FromEnvironment());

}  // namespace lockstep
