#include "common/base/staged_folder.h"

#include <fcntl.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include <cerrno>
#include <system_error>

namespace lockstep {
namespace {

namespace fs = std::filesystem;

absl::Status WriteError(const fs::path& path, int number) {
  if (number == 0) return absl::OkStatus();
  return Error(absl::StatusCode::kFailedPrecondition, "cannot write {}: {}", path.string(),
               std::generic_category().message(number));
}

absl::Status MakeFolders(const fs::path& path) {
  std::error_code error;
  fs::create_directories(path, error);
  return WriteError(path, error.value());
}

// The finished folder will be renamed to `path`. Anything that would make that fail is refused
// before the work starts.
absl::Status CheckReplaceable(const fs::path& path) {
  std::error_code error;
  if (!fs::exists(fs::symlink_status(path, error))) return absl::OkStatus();
  if (!fs::is_directory(path, error) || !fs::is_empty(path, error)) {
    return InvalidArgument("it exists already; name a new or empty folder");
  }
  struct statx facts = {};
  const bool is_mount_point = statx(AT_FDCWD, path.c_str(), 0, 0, &facts) == 0 &&
                              (facts.stx_attributes & STATX_ATTR_MOUNT_ROOT) != 0;
  if (is_mount_point || fs::equivalent(path, ".", error)) {
    return InvalidArgument("it is {}, which cannot be replaced; name a new folder inside it",
                           is_mount_point ? "a mount point" : "the current folder");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<OutputFile> OutputFile::Open(const fs::path& path, int flags) {
  const int descriptor = open(path.c_str(), flags | O_CLOEXEC | O_NOFOLLOW, 0666);
  if (descriptor < 0) return WriteError(path, errno);
  return OutputFile(path, descriptor);
}

OutputFile::~OutputFile() {
  if (is_open()) close(descriptor_);
}

absl::Status OutputFile::Reserve(uint64_t size_bytes) const {
  if (fallocate(descriptor_, 0, 0, static_cast<off_t>(size_bytes)) == 0) return absl::OkStatus();
  if (errno != ENOSPC && errno != EDQUOT && errno != EFBIG) return absl::OkStatus();
  const absl::Status status = WriteError(path_, errno);
  return Error(status.code(), "{}; it takes {} bytes", Message(status), size_bytes);
}

absl::Status OutputFile::WriteAt(uint64_t offset, std::string_view bytes) const {
  while (!bytes.empty()) {
    const ssize_t count =
        pwrite(descriptor_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return WriteError(path_, errno);
    bytes.remove_prefix(count);
    offset += count;
  }
  return absl::OkStatus();
}

absl::Status OutputFile::Sync() const {
  // Some file systems cannot sync a folder.
  return WriteError(path_, fsync(descriptor_) == 0 || errno == EINVAL ? 0 : errno);
}

bool OutputFile::TryLock() const {
  return flock(descriptor_, LOCK_EX | LOCK_NB) == 0 || errno != EWOULDBLOCK;
}

absl::StatusOr<StagedFolder> StagedFolder::Create(const fs::path& target) {
  std::error_code error;
  fs::path whole = fs::weakly_canonical(fs::absolute(target, error), error);
  RETURN_IF_ERROR(WriteError(target, error.value()));
  if (!whole.has_filename()) whole = whole.parent_path();
  RETURN_IF_ERROR(At(target.string(), CheckReplaceable(whole)));
  const fs::path stage =
      whole.parent_path() / ("." + whole.filename().string() + ".lockstep-partial");
  RETURN_IF_ERROR(MakeFolders(stage));
  ASSIGN_OR_RETURN(OutputFile opened, OutputFile::Open(stage, O_RDONLY | O_DIRECTORY));
  if (!opened.TryLock()) return Unavailable("another process is writing {}", target.string());
  for (const fs::directory_entry& entry : fs::directory_iterator(stage, error)) {
    fs::remove_all(entry.path(), error);
    RETURN_IF_ERROR(WriteError(entry.path(), error.value()));
  }
  if (const fs::file_status empty = fs::status(whole, error); fs::exists(empty)) {
    fs::permissions(stage, empty.permissions(), error);
  }
  return StagedFolder(std::move(whole), std::move(opened));
}

StagedFolder::~StagedFolder() {
  std::error_code ignored;
  if (stage_.is_open() && !is_committed_) fs::remove_all(stage_.path(), ignored);
}

absl::StatusOr<OutputFile> StagedFolder::CreateFile(const fs::path& name) const {
  const fs::path path = stage_.path() / name;
  RETURN_IF_ERROR(MakeFolders(path.parent_path()));
  return OutputFile::Open(path, O_WRONLY | O_CREAT | O_EXCL);
}

absl::Status StagedFolder::Write(const fs::path& name, std::string_view bytes) const {
  ASSIGN_OR_RETURN(const OutputFile file, CreateFile(name));
  RETURN_IF_ERROR(file.WriteAt(0, bytes));
  return file.Sync();
}

absl::Status StagedFolder::Commit() {
  RETURN_IF_ERROR(stage_.Sync());
  std::error_code error;
  fs::rename(stage_.path(), target_, error);
  RETURN_IF_ERROR(WriteError(target_, error.value()));
  is_committed_ = true;
  ASSIGN_OR_RETURN(const OutputFile parent,
                   OutputFile::Open(target_.parent_path(), O_RDONLY | O_DIRECTORY));
  return parent.Sync();
}

}  // namespace lockstep
