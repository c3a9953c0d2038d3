// A batch's output file, from which an interrupted run resumes. It holds a result for each of the
// first requests, in their order. Not thread-safe; a second process is kept out.

#pragma once

#include <cstdio>
#include <filesystem>
#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"

namespace lockstep {

class ResultFile {
 public:
  struct Request {
    std::string hash;
    int sample_count;
  };
  enum class State { kToDo, kDone, kFailed };

  // Creates the file, or checks that its results are those of the requests. It then drops a last
  // one that is unfinished. Any other file is refused, and left as it is.
  static absl::StatusOr<std::unique_ptr<ResultFile>> Open(
      const std::filesystem::path& path,
      const std::function<std::optional<Request>()>& next_request);

  // One that failed since the server was full or away is to do again, as is one that failed and
  // has been changed.
  State StateOf(int64_t index) const {
    return index < std::ssize(results_) ? results_[index].state : State::kToDo;
  }

  // Takes the results that are to do, in order.
  absl::Status Write(int64_t index, std::string_view lines);

 private:
  struct Result {
    size_t end_bytes;
    State state;
  };
  using File = std::unique_ptr<std::FILE, int (*)(std::FILE*)>;

  static absl::StatusOr<File> OpenLocked(const std::filesystem::path& path);
  ResultFile(std::filesystem::path path, File file)
      : path_(std::move(path)), file_(std::move(file)) {}

  absl::Status ReadResults(std::string_view text,
                           const std::function<std::optional<Request>()>& next_request);
  // Puts a new file in its place, with the results that were done again.
  absl::Status Rewrite();

  const std::filesystem::path path_;
  File file_;
  std::vector<Result> results_;  // As they were found.
  std::map<int64_t, std::string> redone_;
  size_t redo_count_ = 0;
};

}  // namespace lockstep
