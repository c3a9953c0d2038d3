// Reads the lines of a batch as they are needed, so that a file of any size takes little memory and
// a pipe is answered while it is still open. A line ends at LF, CRLF or CR. Blank lines are
// skipped, but counted. Not thread-safe.

#pragma once

#include <chrono>
#include <memory>
#include <optional>
#include <string>

#include "common/base/status.h"

namespace lockstep {

class BatchReader {
 public:
  struct Line {
    std::string text;
    int64_t number = 0;
  };

  // "-" is standard input. A file that is not JSON Lines is refused.
  static absl::StatusOr<std::unique_ptr<BatchReader>> Open(const std::string& file);

  // Reads lines that are in memory already.
  static std::unique_ptr<BatchReader> OfLines(std::string lines);

  BatchReader(const BatchReader&) = delete;
  BatchReader& operator=(const BatchReader&) = delete;
  ~BatchReader();

  // Nothing at the end, or after an error.
  std::optional<Line> Next();
  // Waits for up to about `timeout`, and returns whether Next would return without blocking.
  bool AwaitLine(std::chrono::milliseconds timeout);
  const absl::Status& status() const { return status_; }

  // Rewinds to the first line for the last time, and returns the number of lines unless the input
  // is a pipe. Until this is called, a pipe's lines stay in memory.
  std::optional<int64_t> Start();

 private:
  BatchReader(std::string file, int descriptor) : file_(std::move(file)), descriptor_(descriptor) {}

  void ReadMore();
  absl::Status ReadEncoding();
  absl::Status CheckForm();
  // Skips blank lines, and returns whether a whole line or the end lies ahead in the buffer.
  bool HasLine();
  void Rewind();

  const std::string file_;
  const int descriptor_;
  std::optional<off_t> start_offset_;  // Where the text starts, if the file is seekable.
  bool keeps_lines_ = true;
  bool has_ended_ = false;
  absl::Status status_;

  std::string buffer_;
  size_t begin_ = 0;  // Where the next line starts in `buffer_`.
  size_t end_ = 0;    // How far that line is known to go.
  bool follows_return_ = false;
  int64_t line_count_ = 0;  // The number of lines before that line.
};

}  // namespace lockstep
