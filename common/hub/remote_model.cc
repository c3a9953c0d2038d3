#include "common/hub/remote_model.h"

#include <fcntl.h>
#include <unistd.h>

#include <algorithm>
#include <cstdio>
#include <thread>
#include <vector>

#include "common/base/hash.h"
#include "common/base/json_access.h"
#include "common/hub/http.h"
#include "common/hub/model_cache.h"

namespace lockstep {
namespace {

constexpr size_t kMaxPageSizeBytes = size_t{32} << 20;
constexpr int kMaxPageCount = 1000;

template <typename... Args>
absl::Status DataLoss(fmt::format_string<Args...> format, Args&&... args) {
  return Error(absl::StatusCode::kDataLoss, format, std::forward<Args>(args)...);
}

// A partly downloaded file, which is open for as long as this object lives.
class PartialFile {
 public:
  PartialFile(std::filesystem::path path, const ListedFile& listed)
      : path_(std::move(path)),
        listed_(listed),
        descriptor_(open(path_.c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0666)) {}
  PartialFile(const PartialFile&) = delete;
  PartialFile& operator=(const PartialFile&) = delete;
  ~PartialFile() {
    if (descriptor_ >= 0) close(descriptor_);
  }

  absl::StatusOr<uint64_t> Size() const {
    const off_t size = descriptor_ < 0 ? -1 : lseek(descriptor_, 0, SEEK_END);
    if (size < 0) return CacheError(path_);
    return size;
  }

  absl::Status Write(uint64_t offset, std::string_view bytes) const {
    if (offset + bytes.size() > listed_.size_bytes) {
      return Discard(DataLoss("the hub sent more than the {} bytes listed", listed_.size_bytes));
    }
    while (!bytes.empty()) {
      const ssize_t count = pwrite(descriptor_, bytes.data(), bytes.size(), offset);
      if (count < 0) return CacheError(path_);
      offset += count;
      bytes.remove_prefix(count);
    }
    return absl::OkStatus();
  }

  absl::Status CheckAndSync() const {
    ASSIGN_OR_RETURN(const uint64_t size, Size());
    if (size < listed_.size_bytes) {
      return Unavailable("the download ended after {} of {} bytes", size, listed_.size_bytes);
    }
    if (const std::string actual = Checksum(size); actual != listed_.checksum()) {
      return Discard(
          DataLoss("the checksum is {}, but the hub lists {}", actual, listed_.checksum()));
    }
    return fsync(descriptor_) == 0 ? absl::OkStatus() : CacheError(path_);
  }

 private:
  std::string Checksum(uint64_t size) const {
    const bool is_git_blob = listed_.sha256.empty();
    Hasher hasher(is_git_blob ? Hasher::Algorithm::kSha1 : Hasher::Algorithm::kSha256);
    if (is_git_blob) hasher.Add(fmt::format("blob {}{}", size, '\0'));
    std::vector<char> buffer(size_t{1} << 20);
    for (off_t at = 0;;) {
      const ssize_t count = pread(descriptor_, buffer.data(), buffer.size(), at);
      if (count <= 0) return hasher.Hex();
      hasher.Add({buffer.data(), static_cast<size_t>(count)});
      at += count;
    }
  }

  absl::Status Discard(absl::Status reason) const {
    unlink(path_.c_str());
    return reason;
  }

  std::filesystem::path path_;
  const ListedFile& listed_;
  int descriptor_;
};

ListedFile ReadListedFile(const json::value& entry) {
  return {.size_bytes = static_cast<uint64_t>(IntegerOf(Member(entry, "size")).value_or(0)),
          .git_blob_id = std::string(StringOf(Member(entry, "oid"))),
          .sha256 = std::string(StringOf(Member(Member(entry, "lfs"), "oid"))),
          .xet_hash = std::string(StringOf(Member(entry, "xetHash")))};
}

}  // namespace

absl::Status RemoteModel::Retry(const std::function<absl::Status(bool&)>& attempt) const {
  for (int failure_count = 0;;) {
    bool advanced = false;
    absl::Status status = attempt(advanced);
    if (!absl::IsUnavailable(status) && !absl::IsDataLoss(status)) return status;
    // Corrupt data does not count as progress, and after a second corrupt copy a third attempt is
    // pointless.
    failure_count = absl::IsDataLoss(status) ? failure_count + (options_.max_attempt_count + 1) / 2
                    : advanced               ? 0
                                             : failure_count + 1;
    if (failure_count >= options_.max_attempt_count) return status;
    const std::chrono::seconds asked = AskedDelay(status).value_or(std::chrono::seconds(0));
    if (asked > options_.max_asked_delay) return status;
    if (asked.count() > 0) {
      std::fputs(fmt::format("{}\n", Message(status)).c_str(), stderr);
    }
    std::this_thread::sleep_for(std::max(asked, std::chrono::seconds(0)) +
                                options_.first_retry_delay * (1 << failure_count) / 2);
  }
}

absl::StatusOr<RemoteModel::Page> RemoteModel::GetJson(const std::string& url) const {
  Page page;
  RETURN_IF_ERROR(Retry([&](bool&) -> absl::Status {
    std::string text;
    ASSIGN_OR_RETURN(page.next_url,
                     HttpGet(options_, url, 0, [&](uint64_t, std::string_view bytes) {
                       text += bytes;
                       return text.size() <= kMaxPageSizeBytes
                                  ? absl::OkStatus()
                                  : DataLoss("{} is larger than {} bytes", url, kMaxPageSizeBytes);
                     }));
    absl::StatusOr<json::value> body = ParseJson(text);
    if (!body.ok()) return DataLoss("{} did not answer with JSON; is HF_ENDPOINT a hub?", url);
    page.body = *std::move(body);
    return absl::OkStatus();
  }));
  return page;
}

absl::StatusOr<std::string> RemoteModel::CommitOf(std::string_view revision) const {
  ASSIGN_OR_RETURN(const Page page,
                   GetJson(fmt::format("{}/api/models/{}/revision/{}", options_.endpoint, name_,
                                       EscapeForUrl(revision))));
  const std::string_view commit = StringOf(Member(page.body, "sha"));
  if (!IsHex(commit, 40)) return DataLoss("{} named no valid commit", options_.endpoint);
  return std::string(commit);
}

absl::StatusOr<Listing> RemoteModel::List(std::string_view commit) const {
  Listing listing;
  std::string url =
      fmt::format("{}/api/models/{}/tree/{}?recursive=true", options_.endpoint, name_, commit);
  for (int page_count = 0; !url.empty(); ++page_count) {
    if (page_count == kMaxPageCount) {
      return DataLoss("the list of files goes on past {} pages", kMaxPageCount);
    }
    ASSIGN_OR_RETURN(const Page page, GetJson(url));
    for (const json::value& entry : ItemsOf(page.body)) {
      if (StringOf(Member(entry, "type")) != "file") continue;
      const std::string path(StringOf(Member(entry, "path")));
      if (IsSafeRelativePath(path)) listing[path] = ReadListedFile(entry);
    }
    url = page.next_url;
  }
  return listing;
}

absl::Status RemoteModel::Download(std::string_view commit, std::string_view path,
                                   const ListedFile& file, const std::filesystem::path& partial,
                                   const Observer& observe) const {
  const std::string url =
      fmt::format("{}/{}/resolve/{}/{}", options_.endpoint, name_, commit, EscapeForUrl(path, "/"));
  uint64_t furthest = 0;
  return Retry([&](bool& advanced) -> absl::Status {
    const PartialFile target(partial, file);
    ASSIGN_OR_RETURN(const uint64_t size, target.Size());
    const auto store = [&](uint64_t offset, std::string_view bytes) {
      RETURN_IF_ERROR(target.Write(offset, bytes));
      const uint64_t end = offset + bytes.size();
      advanced |= end > furthest;
      furthest = std::max(furthest, end);
      observe(end, bytes.size());
      return absl::OkStatus();
    };
    if (size < file.size_bytes) RETURN_IF_ERROR(HttpGet(options_, url, size, store).status());
    return target.CheckAndSync();
  });
}

}  // namespace lockstep
