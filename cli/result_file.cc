#include "cli/result_file.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "common/base/file.h"
#include "common/base/json_access.h"

namespace lockstep {
namespace {

namespace fs = std::filesystem;

absl::Status SystemError(const fs::path& path) {
  return InvalidArgument("{}: {}", path.string(), std::generic_category().message(errno));
}

bool Append(std::string_view text, std::FILE* file) {
  return std::fwrite(text.data(), 1, text.size(), file) == text.size() && std::fflush(file) == 0;
}

}  // namespace

absl::StatusOr<ResultFile::File> ResultFile::OpenLocked(const fs::path& path) {
  File file(std::fopen(path.c_str(), "a"), std::fclose);
  if (file == nullptr) return SystemError(path);
  if (flock(fileno(file.get()), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    return InvalidArgument("{}: another run is writing it", path.string());
  }
  return file;
}

absl::StatusOr<std::unique_ptr<ResultFile>> ResultFile::Open(
    const fs::path& path, const std::function<std::optional<Request>()>& next_request) {
  ASSIGN_OR_RETURN(File file, OpenLocked(path));
  std::error_code error;
  const bool has_results = fs::is_regular_file(path, error) && fs::file_size(path, error) > 0;
  std::unique_ptr<ResultFile> opened(
      new ResultFile(has_results ? fs::canonical(path, error) : path, std::move(file)));
  if (!has_results) return opened;
  ASSIGN_OR_RETURN(const MappedFile mapped, MappedFile::Open(path));
  RETURN_IF_ERROR(At(path.string(), opened->ReadResults(mapped.bytes(), next_request)));
  std::vector<Result>& results = opened->results_;
  while (!results.empty() && results.back().state == State::kToDo) results.pop_back();
  opened->redo_count_ = std::ranges::count(results, State::kToDo, &Result::state);
  const auto size_bytes = static_cast<off_t>(results.empty() ? 0 : results.back().end_bytes);
  if (ftruncate(fileno(opened->file_.get()), size_bytes) != 0) return SystemError(path);
  return opened;
}

absl::Status ResultFile::ReadResults(std::string_view text,
                                     const std::function<std::optional<Request>()>& next_request) {
  std::optional<Request> request;
  int64_t line_number = 1;
  const auto refuse = [&] {
    return InvalidArgument(
        "line {} is not a result of this batch with these flags; name another file, or remove this "
        "one",
        line_number);
  };
  size_t start = 0;
  for (size_t end = text.find('\n'); end != std::string_view::npos;
       end = text.find('\n', start), ++line_number) {
    const json::value line = ParseJson(text.substr(start, end - start)).value_or(nullptr);
    start = end + 1;
    if (!request) request = next_request();
    const std::string_view hash = StringOf(Member(line, "request_hash"));
    const bool has_failed = !Member(line, "error").is_null();
    if (!request || hash.empty() || (hash != request->hash && !has_failed)) return refuse();
    if (!has_failed && --request->sample_count > 0) continue;
    const bool may_succeed = hash != request->hash || Member(line, "can_retry") == true;
    results_.push_back({start, !has_failed   ? State::kDone
                               : may_succeed ? State::kToDo
                                             : State::kFailed});
    request.reset();
  }
  // What is left was torn as it was written, unless it is some other file's one line.
  constexpr std::string_view kStart = R"({"id":)";
  const std::string_view rest = text.substr(start);
  const absl::StatusOr<json::value> whole = ParseJson(rest);
  if (!kStart.starts_with(rest.substr(0, kStart.size())) ||
      (whole.ok() && Member(*whole, "request_hash").is_null()))
    return refuse();
  return absl::OkStatus();
}

absl::Status ResultFile::Write(int64_t index, std::string_view lines) {
  if (index >= std::ssize(results_))
    return Append(lines, file_.get()) ? absl::OkStatus() : SystemError(path_);
  redone_.emplace(index, lines);
  return redone_.size() == redo_count_ ? Rewrite() : absl::OkStatus();
}

absl::Status ResultFile::Rewrite() {
  const fs::path next_path = path_.string() + ".partial";
  ASSIGN_OR_RETURN(const MappedFile old, MappedFile::Open(path_));
  ASSIGN_OR_RETURN(File next, OpenLocked(next_path));
  std::error_code ignored;
  fs::permissions(next_path, fs::status(path_, ignored).permissions(), ignored);
  bool is_written = ftruncate(fileno(next.get()), 0) == 0;
  size_t copied_bytes = 0;
  for (const auto& [index, lines] : redone_) {
    const size_t start = index == 0 ? 0 : results_[index - 1].end_bytes;
    is_written = is_written &&
                 Append(old.bytes().substr(copied_bytes, start - copied_bytes), next.get()) &&
                 Append(lines, next.get());
    copied_bytes = results_[index].end_bytes;
  }
  if (!is_written || !Append(old.bytes().substr(copied_bytes), next.get()) ||
      fsync(fileno(next.get())) != 0 || std::rename(next_path.c_str(), path_.c_str()) != 0) {
    return SystemError(next_path);
  }
  file_ = std::move(next);
  return absl::OkStatus();
}

}  // namespace lockstep
