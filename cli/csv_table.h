// Reads and writes CSV as spreadsheets do.

#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace lockstep {

struct CsvTable {
  struct Row {
    int64_t number = 0;  // As a spreadsheet shows it.
    std::vector<std::string> cells;
  };

  // The header is the first row that has all of `columns`, and the delimiter is the one under which
  // there is such a row. Title rows above the header and empty rows are skipped. `text` is UTF-8.
  static absl::StatusOr<CsvTable> Parse(std::string_view text,
                                        std::span<const std::string> columns);

  // The index of the first column of that name. Spaces around a name do not count.
  size_t IndexOf(std::string_view column) const;

  char delimiter = ',';
  std::vector<std::string> header;
  std::vector<Row> rows;  // Each has as many cells as the header.
};

// A cell that a spreadsheet would run as a formula gets an apostrophe before it.
std::string WriteCsvRow(std::span<const std::string> cells, char delimiter);

}  // namespace lockstep
