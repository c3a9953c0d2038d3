// A batch's output file, from which an interrupted run resumes. It holds a result for each of the
// first requests, in their order. Not thread-safe; a second process is kept out.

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

  // Call it once, before the rest. It refuses results of another fingerprint, and leaves the file
  // as it is. Otherwise it drops a last result that is unfinished, and decides what is to do again:
  // the requests that failed, and those that were cut short and now have a larger budget.
  absl::Status Resume(std::string_view fingerprint, int context_token_count);

  bool IsDone(int64_t index) const {
    return index < std::ssize(results_) && results_[index].is_done;
  }

  // The date that the batch began with; empty if no result depends on it.
  const std::string& date() const { return date_; }

  // Of the results that stay, the constrained replies that were cut short.
  int64_t cut_count() const { return cut_count_; }

  // Takes the results that are to do, in order.
  absl::Status Write(int64_t index, std::string_view lines);

 private:
  struct Result {
    size_t end_bytes = 0;
    bool is_done = true;
    int cut_count = 0;
    // If a sample ran out of its budget, that budget; and what decides the present one.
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
  // Puts a new file in its place, with the results that were done again.
  absl::Status Rewrite();

  const std::filesystem::path path_;
  File file_;
  std::vector<Result> results_;  // As they were found.
  std::map<int64_t, std::string> redone_;
  size_t redo_count_ = 0;
  std::set<std::string, std::less<>> fingerprints_;
  std::string date_;
  int64_t cut_count_ = 0;
  bool had_results_ = false;
};

}  // namespace lockstep
