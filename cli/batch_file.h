// Texts with a JSON object on each line: batches and receipts.

#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/json.h"

namespace lockstep {

inline constexpr size_t kMaxBatchSizeBytes = size_t{4} << 30;

// An error gives the column, but not the line.
absl::StatusOr<json::object> ParseBatchLine(std::string_view line);

// Walks the lines of a text, which must outlive the reader. A line ends at LF, CRLF or CR. Blank
// lines are skipped, but counted.
class LineReader {
 public:
  explicit LineReader(std::string_view text) : rest_(text) {}

  std::optional<std::string_view> Next() {
    while (!rest_.empty()) {
      const std::string_view line = rest_.substr(0, rest_.find_first_of("\r\n"));
      rest_.remove_prefix(line.size());
      rest_.remove_prefix(rest_.starts_with("\r\n") ? 2 : std::min<size_t>(1, rest_.size()));
      ++line_number_;
      if (line.find_first_not_of(" \t") != std::string_view::npos) return line;
    }
    return std::nullopt;
  }

  int64_t line_number() const { return line_number_; }

 private:
  std::string_view rest_;
  int64_t line_number_ = 0;
};

}  // namespace lockstep
