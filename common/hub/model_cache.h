// One model's folder in huggingface_hub's cache. Safe among threads and processes.
//
//   models--OWNER--NAME/blobs/CHECKSUM           a whole, checked file
//                       blobs/CHECKSUM.incomplete   the start of one
//                       snapshots/COMMIT/PATH    a relative link to a blob
//                       trees/COMMIT.json        every file of the commit, here or not
//                       refs/REVISION            a commit
//   .locks/models--OWNER--NAME/CHECKSUM.lock

#pragma once

#include <filesystem>
#include <functional>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/hub/hub.h"
#include "common/hub/listing.h"

namespace lockstep {

class ModelCache {
 public:
  // `name`, and all revisions and paths below, must be safe relative paths.
  ModelCache(const std::filesystem::path& cache_folder, std::string_view name);

  std::filesystem::path Snapshot(std::string_view commit) const {
    return folder_ / "snapshots" / commit;
  }

  // The snapshot of `revision` if it has all of `files`, or else what is missing. Writes nothing.
  absl::StatusOr<ModelLocation> Find(std::string_view revision, const WantedFiles& files) const;

  // Without the commit's listing, Find cannot see that an optional file is missing.
  bool HasListing(std::string_view commit) const;
  // OK if the snapshot has all of `files` that `listing` names.
  absl::Status CheckWhole(std::string_view commit, const Listing& listing,
                          const WantedFiles& files) const;

  bool Holds(std::string_view commit, std::string_view path, const ListedFile& file) const;

  // Links a file into a snapshot. If its blob is missing, `download` must first bring the partial
  // file that it is given to the whole, checked content; nobody else writes to it meanwhile.
  absl::Status Add(std::string_view commit, std::string_view path, const ListedFile& file,
                   const std::function<absl::Status(const std::filesystem::path&)>& download) const;

  // To be called before a snapshot's first file, so that Find can tell if it was cut short.
  absl::Status SaveListing(std::string_view commit, const Listing& listing) const;
  absl::Status SaveRevision(std::string_view revision, std::string_view commit) const;

 private:
  Listing ReadListing(std::string_view commit) const;
  absl::Status WriteWhole(const std::filesystem::path& path, std::string_view bytes) const;
  absl::Status WithLock(std::string_view name, const std::function<absl::Status()>& work) const;

  std::filesystem::path folder_;
  std::filesystem::path lock_folder_;
};

// An error for a failed write, with the system's reason and what the user can do.
absl::Status CacheError(const std::filesystem::path& path, std::error_code reason);

// For a call that has just failed and set errno.
absl::Status CacheError(const std::filesystem::path& path);

}  // namespace lockstep
