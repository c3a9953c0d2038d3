#include "common/hub/model_cache.h"

#include <fcntl.h>
#include <sys/file.h>
#include <unistd.h>

#include <cerrno>
#include <fstream>

#include "absl/cleanup/cleanup.h"
#include "common/base/file.h"
#include "common/base/json_access.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

constexpr int kListingVersion = 1;

bool HasSize(const fs::path& path, uint64_t size_bytes) {
  std::error_code error;
  return fs::file_size(path, error) == size_bytes && !error;
}

absl::Status MakeFolder(const fs::path& folder) {
  std::error_code error;
  fs::create_directories(folder, error);
  return error ? CacheError(folder, error) : absl::OkStatus();
}

absl::Status Rename(const fs::path& from, const fs::path& to) {
  std::error_code error;
  fs::rename(from, to, error);
  return error ? CacheError(to, error) : absl::OkStatus();
}

}  // namespace

absl::Status CacheError(const fs::path& path, std::error_code reason) {
  return Error(absl::StatusCode::kFailedPrecondition,
               "cannot write {}: {}; HF_HOME moves the cache elsewhere", path.string(),
               reason.message());
}

absl::Status CacheError(const fs::path& path) {
  return CacheError(path, std::error_code(errno, std::generic_category()));
}

ModelCache::ModelCache(const fs::path& cache_folder, std::string_view name) {
  std::string folder_name = fmt::format("models--{}", name);
  if (const size_t slash = folder_name.find('/'); slash != std::string::npos) {
    folder_name.replace(slash, 1, "--");
  }
  folder_ = cache_folder / folder_name;
  lock_folder_ = cache_folder / ".locks" / folder_name;
}

Listing ModelCache::ReadListing(std::string_view commit) const {
  Listing listing;
  const json::value saved =
      ReadOptionalJsonObject(folder_ / "trees" / fmt::format("{}.json", commit))
          .value_or(json::value());
  if (IntegerOf(Member(saved, "format_version")) == kListingVersion) {
    for (const json::key_value_pair& file : MembersOf(Member(saved, "files"))) {
      listing[file.key()].size_bytes = IntegerOf(Member(file.value(), "size")).value_or(0);
    }
    return listing;
  }
  // hf_hub_download and older versions of huggingface_hub keep no listing, so list the snapshot's
  // files instead.
  std::error_code error;
  for (fs::recursive_directory_iterator entry(Snapshot(commit), error), end; !error && entry != end;
       entry.increment(error)) {
    std::error_code no_file;
    const uint64_t size_bytes = entry->file_size(no_file);
    if (no_file) continue;
    listing[entry->path().lexically_relative(Snapshot(commit))].size_bytes = size_bytes;
  }
  return listing;
}

absl::StatusOr<ModelLocation> ModelCache::Find(std::string_view revision,
                                               const WantedFiles& files) const {
  std::string commit(revision);
  if (!IsHex(commit, 40))
    commit = ReadFile(folder_ / "refs" / revision, 64).value_or("").substr(0, 40);
  const Listing listing = IsHex(commit, 40) ? ReadListing(commit) : Listing();
  if (listing.empty()) return NotFound("it is not in the cache {}", folder_.parent_path().string());
  RETURN_IF_ERROR(CheckWhole(commit, listing, files));
  ASSIGN_OR_RETURN(const fs::path path, ModelPathIn(Snapshot(commit), listing, files));
  return ModelLocation{.path = path, .commit = commit};
}

bool ModelCache::HasListing(std::string_view commit) const {
  std::error_code ignored;
  return fs::exists(folder_ / "trees" / fmt::format("{}.json", commit), ignored);
}

absl::Status ModelCache::CheckWhole(std::string_view commit, const Listing& listing,
                                    const WantedFiles& files) const {
  const absl::Status status =
      ProvideNeededFiles(listing, files, Snapshot(commit), [&](std::span<const std::string> paths) {
        for (const std::string& path : paths) {
          if (!Holds(commit, path, listing.at(path)))
            return NotFound("{} is missing or cut short", path);
        }
        return absl::OkStatus();
      });
  if (status.ok()) return absl::OkStatus();
  return NotFound("its copy in the cache is not whole: {}", Message(status));
}

bool ModelCache::Holds(std::string_view commit, std::string_view path,
                       const ListedFile& file) const {
  return HasSize(Snapshot(commit) / path, file.size_bytes);
}

absl::Status ModelCache::Add(std::string_view commit, std::string_view path, const ListedFile& file,
                             const std::function<absl::Status(const fs::path&)>& download) const {
  if (!file.HasChecksum()) return Error(absl::StatusCode::kDataLoss, "the hub lists no checksum");
  const fs::path blob = folder_ / "blobs" / file.checksum();
  const fs::path link = Snapshot(commit) / path;
  return WithLock(file.checksum(), [&] {
    if (Holds(commit, path, file)) return absl::OkStatus();  // Whoever had the lock fetched it.
    if (!HasSize(blob, file.size_bytes)) {
      const fs::path partial = blob.string() + ".incomplete";
      RETURN_IF_ERROR(MakeFolder(blob.parent_path()));
      RETURN_IF_ERROR(download(partial));
      RETURN_IF_ERROR(Rename(partial, blob));
    }
    RETURN_IF_ERROR(MakeFolder(link.parent_path()));
    std::error_code error;
    fs::remove(link, error);
    fs::create_symlink(blob.lexically_relative(link.parent_path()), link, error);
    // On a file system without links the snapshot holds the file itself.
    return error ? Rename(blob, link) : absl::OkStatus();
  });
}

absl::Status ModelCache::SaveListing(std::string_view commit, const Listing& listing) const {
  json::object files;
  for (const auto& [path, file] : listing) {
    if (!file.HasChecksum()) return absl::OkStatus();  // Gated; the first download will say so.
    json::object entry = {{"size", file.size_bytes}, {"blob_id", file.git_blob_id}};
    if (!file.sha256.empty()) {
      entry["lfs_sha256"] = file.sha256;
      entry["lfs_size"] = file.size_bytes;
    }
    if (!file.xet_hash.empty()) entry["xet_hash"] = file.xet_hash;
    files[path] = std::move(entry);
  }
  return WriteWhole(folder_ / "trees" / fmt::format("{}.json", commit),
                    WriteJson({{"format_version", kListingVersion}, {"files", std::move(files)}}));
}

absl::Status ModelCache::SaveRevision(std::string_view revision, std::string_view commit) const {
  return revision == commit ? absl::OkStatus() : WriteWhole(folder_ / "refs" / revision, commit);
}

absl::Status ModelCache::WriteWhole(const fs::path& path, std::string_view bytes) const {
  return WithLock("metadata", [&] {
    RETURN_IF_ERROR(MakeFolder(path.parent_path()));
    const fs::path draft = folder_ / ".draft";
    std::ofstream stream(draft, std::ios::binary);
    stream << bytes;
    stream.close();
    return stream ? Rename(draft, path) : CacheError(path);
  });
}

absl::Status ModelCache::WithLock(std::string_view name,
                                  const std::function<absl::Status()>& work) const {
  RETURN_IF_ERROR(MakeFolder(lock_folder_));
  const fs::path path = lock_folder_ / fmt::format("{}.lock", name);
  const int descriptor = open(path.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0664);
  if (descriptor < 0) return CacheError(path);
  const absl::Cleanup closer = [&] { close(descriptor); };
  // A file system without locks goes on without; the checksum still guards the blob.
  while (flock(descriptor, LOCK_EX) != 0 && errno == EINTR) {
  }
  return work();
}

}  // namespace lockstep
