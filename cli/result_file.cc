#include "cli/result_file.h"

#include <sys/file.h>
#include <unistd.h>

#include <algorithm>

#include "cli/request_json.h"
#include "common/base/file.h"
#include "common/base/json_access.h"
#include "compute_service/api/receipt_v1.h"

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
  opened->had_results_ = true;
  return opened;
}

absl::Status ResultFile::Resume(std::string_view fingerprint, int context_token_count) {
  for (const std::string& found : fingerprints_) {
    if (found == fingerprint) continue;
    return InvalidArgument(
        "{}: it has results of the fingerprint {}, but this model's is \"{}\"; run the same model "
        "with the same precision and KV type, or name another file",
        path_.string(), WriteJson(json::string(found)), fingerprint);
  }
  if (!had_results_) return absl::OkStatus();
  for (Result& result : results_) {
    const int64_t room = context_token_count - result.prompt_token_count;
    const int64_t budget = std::min<int64_t>(result.max_token_count.value_or(INT32_MAX), room);
    if (result.spent_token_count.value_or(budget) < budget) result.is_done = false;
    if (result.is_done) cut_count_ += result.cut_count;
  }
  // Failed results at the end can be dropped at once. A truncated reply stays until its replacement
  // has been written.
  while (!results_.empty() && !results_.back().is_done && !results_.back().spent_token_count)
    results_.pop_back();
  redo_count_ = std::ranges::count(results_, false, &Result::is_done);
  const auto size_bytes = static_cast<off_t>(results_.empty() ? 0 : results_.back().end_bytes);
  return ftruncate(fileno(file_.get()), size_bytes) == 0 ? absl::OkStatus() : SystemError(path_);
}

void ResultFile::NoteSample(const json::value& sample, const Request& request, Result& result) {
  fingerprints_.emplace(StringOf(Member(sample, "fingerprint")));
  if (request.takes_batch_date && date_.empty()) {
    date_ = Member(sample, "receipt_version") == 1 ? compute::kVersion1Date
                                                   : StringOf(Member(sample, "date"));
  }
  if (Member(sample, "finish_reason") == "stop") return;
  if (IsCutUnderConstraint(sample)) ++result.cut_count;
  result.spent_token_count = IntegerOf(Member(sample, "max_tokens"));
  result.max_token_count = request.max_token_count;
  result.prompt_token_count = IntegerOf(Member(sample, "prompt_token_count")).value_or(0);
}

absl::Status ResultFile::ReadResults(std::string_view text,
                                     const std::function<std::optional<Request>()>& next_request) {
  std::optional<Request> request;
  Result result;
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
    const bool has_failed = !Member(line, "error").is_null();
    if (!request || StringOf(Member(line, "request_hash")).empty() ||
        !(has_failed || request->is_answered_by(line))) {
      return refuse();
    }
    if (!has_failed) NoteSample(line, *request, result);
    if (!has_failed && --request->sample_count > 0) continue;
    result.end_bytes = start;
    result.is_done = !has_failed;
    results_.push_back(std::exchange(result, {}));
    request.reset();
  }
  // What is left is a partly written result, unless this is some unrelated file of one line.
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
