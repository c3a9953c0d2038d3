// A batch's output file, from which an interrupted run resumes. It holds the results of the first
// requests, in order. Not thread-safe. A file lock keeps a second process out.

#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "common/base/status.h"

namespace lockstep {

class ResultFile {
 public:
  struct Request {
    // Whether a result that did not fail is this request's, perhaps under a smaller budget.
    std::function<bool(const json::value& result)> is_answered_by;
    int sample_count = 1;
    std::optional<int> max_token_count;
    bool takes_batch_date = false;
  };

  // Creates the file, or checks that its results are those of the requests. Any other file is
  // refused, and left as it is.
  static absl::StatusOr<std::unique_ptr<ResultFile>> Open(
      const std::filesystem::path& path,
      const std::function<std::optional<Request>()>& next_request);

  // Call it once, before the other methods. If the results have another fingerprint, it fails and
  // leaves the file unchanged. Otherwise it drops an unfinished last result, and decides which
  // requests to run again: those that failed, and those that were truncated and now have a larger
  // budget.
  absl::Status Resume(std::string_view fingerprint, int context_token_count);

  bool IsDone(int64_t index) const {
    return index < std::ssize(results_) && results_[index].is_done;
  }

  // The date that the batch began with; empty if no result depends on it.
  const std::string& date() const { return date_; }

  // How many of the kept results are truncated constrained replies.
  int64_t cut_count() const { return cut_count_; }

  // Writes the result of a request that was not done yet. Results must come in order.
  absl::Status Write(int64_t index, std::string_view lines);

 private:
  struct Result {
    size_t end_bytes = 0;
    bool is_done = true;
    int cut_count = 0;
    // The budget that a sample ran out of, if any. The next two fields determine the request's
    // current budget.
    std::optional<int64_t> spent_token_count;
    std::optional<int> max_token_count;
    int64_t prompt_token_count = 0;
  };
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  static absl::StatusOr<File> OpenLocked(const std::filesystem::path& path);
  ResultFile(std::filesystem::path path, File file)
      : path_(std::move(path)), file_(std::move(file)) {}

  absl::Status ReadResults(std::string_view text,
                           const std::function<std::optional<Request>()>& next_request);
  void NoteSample(const json::value& sample, const Request& request, Result& result);
  // Replaces the file with a new file that includes the rerun results.
  absl::Status Rewrite();

  const std::filesystem::path path_;
  File file_;
  std::vector<Result> results_;  // The results that were found in the file.
  std::map<int64_t, std::string> redone_;
  size_t redo_count_ = 0;
  std::set<std::string, std::less<>> fingerprints_;
  std::string date_;
  int64_t cut_count_ = 0;
  bool had_results_ = false;
};

}  // namespace lockstep
