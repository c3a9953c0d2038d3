// A batch that is a table: each row becomes a request through a prompt template.

#pragma once

#include <string>

#include "cli/csv_table.h"

namespace lockstep {

struct TableOptions {
  std::string prompt_template;  // Empty if the batch is no table.
  std::string encoding;         // If it is empty, UTF-8, or UTF-16 with a byte order mark.
};

// Whether the file's name ends in .csv or .tsv, in any case.
bool IsTableName(const std::string& file);

struct TableBatch {
  // "-" is standard input.
  static absl::StatusOr<TableBatch> Read(const std::string& file, const TableOptions& options);

  CsvTable table;
  // The requests as JSON lines. A request's id, and the number of its line, is that of its row.
  std::string lines;
};

}  // namespace lockstep
