#include "common/hub/hub.h"

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <initializer_list>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "common/base/file.h"
#include "common/gguf/gguf_file.h"
#include "common/hub/gguf_choice.h"
#include "common/hub/listing.h"
#include "common/hub/model_cache.h"
#include "common/hub/progress.h"
#include "common/hub/remote_model.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

// A cached model starts after this long, whatever the hub does.
constexpr std::chrono::seconds kUpdateCheckTimeout{3};

// The first of these variables that is set and not empty.
std::string Variable(std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (const char* value = std::getenv(name); value != nullptr && *value != '\0') return value;
  }
  return "";
}

fs::path PathVariable(std::initializer_list<const char*> names, const fs::path& fallback) {
  const std::string value = Variable(names);
  if (value.starts_with("~/")) return Variable({"HOME"}) + value.substr(1);
  return value.empty() ? fallback : fs::path(value);
}

bool IsTrue(const std::string& value) {
  const std::string word = absl::AsciiStrToLower(value);
  return word == "1" || word == "on" || word == "yes" || word == "true";
}

// "NAME" or "OWNER/NAME".
bool IsModelName(std::string_view name) {
  const auto allowed = [](char letter) {
    return absl::ascii_isalnum(letter) || std::ranges::count(std::string_view("-_./"), letter) > 0;
  };
  return IsSafeRelativePath(name) && !name.starts_with('.') && std::ranges::all_of(name, allowed) &&
         std::ranges::count(name, '/') <= 1 && name.find("--") == std::string_view::npos;
}

// Fills a snapshot from the hub.
struct Fetch {
  absl::Status Files(std::span<const std::string> paths) const {
    std::vector<std::string> missing;
    uint64_t total_bytes = 0;
    for (const std::string& path : paths) {
      if (cache.Holds(commit, path, listing.at(path))) continue;
      missing.push_back(path);
      total_bytes += listing.at(path).size_bytes;
    }
    if (missing.empty()) return absl::OkStatus();
    Progress progress("Downloading", std::string(name), total_bytes, show_progress);
    uint64_t earlier_bytes = 0;
    const auto observe = [&](uint64_t done_bytes, uint64_t received_bytes) {
      progress.Update(earlier_bytes + done_bytes, received_bytes);
    };
    for (const std::string& path : missing) {
      const ListedFile& file = listing.at(path);
      RETURN_IF_ERROR(At(path, cache.Add(commit, path, file, [&](const fs::path& partial) {
        return remote.Download(commit, path, file, partial, observe);
      })));
      earlier_bytes += file.size_bytes;
    }
    progress.Update(total_bytes, 0);
    return absl::OkStatus();
  }

  std::string_view name;
  std::string_view commit;
  const Listing& listing;
  const RemoteModel& remote;
  const ModelCache& cache;
  bool show_progress;
};

absl::StatusOr<ModelLocation> Download(std::string_view name, std::string_view revision,
                                       const std::string& commit, const WantedFiles& files,
                                       const HubOptions& options) {
  const ModelCache cache(options.cache_folder, name);
  const RemoteModel remote(options, name);
  ASSIGN_OR_RETURN(const Listing listing, remote.List(commit));
  RETURN_IF_ERROR(cache.SaveListing(commit, listing));
  if (const std::string config = "config.json";
      options.check_configuration && listing.contains(config) && !NeedsGguf(listing, files)) {
    const Fetch quietly{name, commit, listing, remote, cache, /*show_progress=*/false};
    RETURN_IF_ERROR(quietly.Files({&config, 1}));
    RETURN_IF_ERROR(options.check_configuration(cache.Snapshot(commit)));
  }
  const Fetch fetch{name, commit, listing, remote, cache, options.show_progress};
  RETURN_IF_ERROR(ProvideNeededFiles(listing, files, cache.Snapshot(commit),
                                     std::bind_front(&Fetch::Files, &fetch)));
  // Save this last, so that the revision's previous snapshot stays in use until the new snapshot is
  // complete.
  RETURN_IF_ERROR(cache.SaveRevision(revision, commit));
  ASSIGN_OR_RETURN(const fs::path path, ModelPathIn(cache.Snapshot(commit), listing, files));
  return ModelLocation{.path = path, .commit = commit};
}

void Notify(const std::string& notice) { std::fputs((notice + "\n").c_str(), stderr); }

// Of a model's optional files, this is the one whose absence would go unnoticed: it names end
// tokens.
constexpr char kGenerationConfig[] = "generation_config.json";

bool MayBeIncomplete(const ModelCache& cache, const ModelLocation& cached) {
  std::error_code ignored;
  return !cache.HasListing(cached.commit) && !IsGgufFile(cached.path) &&
         !fs::exists(cached.path / kGenerationConfig, ignored);
}

// The cached copy serves whenever the hub cannot improve on it, unless it is known to lack a file.
absl::StatusOr<ModelLocation> Refresh(const ModelLocation& cached, std::string_view name,
                                      std::string_view revision, const WantedFiles& files,
                                      const HubOptions& options) {
  const auto keep = [&](const absl::Status& reason) {
    Notify(fmt::format("Using the cached {}: {}", name, Message(reason)));
    return cached;
  };
  const ModelCache cache(options.cache_folder, name);
  const bool is_in_doubt = MayBeIncomplete(cache, cached);
  HubOptions unwaiting = options;
  if (!is_in_doubt) unwaiting.max_asked_delay = kUpdateCheckTimeout;
  HubOptions hasty = unwaiting;
  hasty.max_attempt_count = is_in_doubt ? 2 : 1;
  hasty.stall_timeout = std::min(options.stall_timeout, kUpdateCheckTimeout);
  const RemoteModel remote(hasty, name);
  const absl::StatusOr<std::string> commit =
      cached.commit == revision ? cached.commit : remote.CommitOf(revision);
  if (!commit.ok()) return keep(commit.status());
  absl::Status update;
  if (*commit != cached.commit) {
    absl::StatusOr<ModelLocation> updated = Download(name, revision, *commit, files, unwaiting);
    if (updated.ok()) return updated;
    update = At("its update failed", updated.status());
  }
  if (!cache.HasListing(cached.commit)) {
    const absl::StatusOr<Listing> listing = remote.List(cached.commit);
    if (!listing.ok()) return keep(listing.status());
    if (const absl::Status gap = cache.CheckWhole(cached.commit, *listing, files); !gap.ok()) {
      return At(Message(gap), Download(name, revision, cached.commit, files, options));
    }
    cache.SaveListing(cached.commit, *listing).IgnoreError();  // The cache may be read-only.
  }
  return update.ok() ? cached : keep(update);
}

absl::StatusOr<ModelLocation> ResolveName(std::string_view name, std::string_view revision,
                                          const WantedFiles& files, const HubOptions& options) {
  const ModelCache cache(options.cache_folder, name);
  absl::StatusOr<ModelLocation> cached = cache.Find(revision, files);
  if (cached.ok()) {
    if (!options.offline) cached = Refresh(*cached, name, revision, files, options);
    if (cached.ok() && MayBeIncomplete(cache, *cached)) {
      Notify(fmt::format("The cached {} has no {}. If the hub's has one, end tokens may be missing",
                         name, kGenerationConfig));
    }
    return cached;
  }
  if (options.offline) {
    return NotFound("there is no such folder, HF_HUB_OFFLINE forbids a download, and {}",
                    Message(cached.status()));
  }
  ASSIGN_OR_RETURN(const std::string commit, RemoteModel(options, name).CommitOf(revision));
  return Download(name, revision, commit, files, options);
}

absl::StatusOr<ModelLocation> Resolve(std::string_view model, ModelFiles files,
                                      const HubOptions& options) {
  std::error_code ignored;
  if (fs::is_directory(model, ignored)) {
    if (files == ModelFiles::kAll && fs::exists(fs::path(model) / kAdapterConfig, ignored)) {
      return AdapterRefusal();
    }
    if (files == ModelFiles::kTokenizer &&
        fs::exists(fs::path(model) / "tokenizer.json", ignored)) {
      return ModelLocation{.path = model};
    }
    ASSIGN_OR_RETURN(const fs::path path, ModelInFolder(model));
    return ModelLocation{.path = path};
  }
  if (IsGgufFile(model)) return ModelLocation{.path = GgufPartNames(model)[0]};
  if (fs::exists(model, ignored)) {
    return InvalidArgument(
        "this is a file, but not a GGUF file; give the folder that holds the model's config.json");
  }
  const size_t at_sign = model.find('@');
  const std::string_view revision = at_sign == model.npos ? "main" : model.substr(at_sign + 1);
  std::string_view name = model.substr(0, at_sign);
  WantedFiles wanted = {.kind = files};
  if (const size_t colon = name.find(':', name.find('/')); colon != name.npos) {
    wanted.gguf_tag = name.substr(colon + 1);
    name = name.substr(0, colon);
  } else if (model.ends_with(".gguf")) {
    return NotFound("there is no such file; a GGUF file on the hub is named OWNER/NAME:TAG");
  }
  if (!IsModelName(name)) {
    return NotFound(
        "there is no such folder, and a model on the hub is named OWNER/NAME[:TAG][@REVISION]");
  }
  if (!IsSafeRelativePath(revision)) {
    return InvalidArgument("\"{}\" is not a branch, a tag or a commit", revision);
  }
  return ResolveName(name, revision, wanted, options);
}

}  // namespace

HubOptions HubOptions::FromEnvironment() {
  HubOptions options;
  if (const std::string endpoint = Variable({"HF_ENDPOINT"}); !endpoint.empty()) {
    options.endpoint = endpoint.substr(0, endpoint.find_last_not_of('/') + 1);
  }
  const fs::path caches = PathVariable({"XDG_CACHE_HOME"}, fs::path(Variable({"HOME"})) / ".cache");
  const fs::path home = PathVariable({"HF_HOME"}, caches / "huggingface");
  options.cache_folder = PathVariable({"HF_HUB_CACHE", "HUGGINGFACE_HUB_CACHE"}, home / "hub");
  options.token = Variable({"HF_TOKEN", "HUGGING_FACE_HUB_TOKEN"});
  if (options.token.empty()) {
    options.token =
        ReadTextFile(PathVariable({"HF_TOKEN_PATH"}, home / "token"), 4096).value_or("");
  }
  if (IsTrue(Variable({"HF_HUB_DISABLE_IMPLICIT_TOKEN"}))) options.token.clear();
  std::erase_if(options.token, [](char byte) { return !absl::ascii_isgraph(byte); });
  options.ca_file = Variable({"SSL_CERT_FILE"});
  options.offline = IsTrue(Variable({"HF_HUB_OFFLINE", "TRANSFORMERS_OFFLINE"}));
  options.show_progress = !IsTrue(Variable({"HF_HUB_DISABLE_PROGRESS_BARS"}));
  if (int seconds = 0;
      absl::SimpleAtoi(Variable({"HF_HUB_DOWNLOAD_TIMEOUT"}), &seconds) && seconds > 0) {
    options.stall_timeout = std::chrono::seconds(seconds);
  }
  return options;
}

absl::StatusOr<ModelLocation> ResolveModel(std::string_view model, ModelFiles files,
                                           const HubOptions& options) {
  if (model.empty()) return InvalidArgument("the model's name is empty");
  return At(model, Resolve(model, files, options));
}

}  // namespace lockstep
