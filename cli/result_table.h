// A batch's output as CSV: the table's own columns, and each row's answer beside them. It is made
// from the batch's result file, which holds the receipts and lets a run resume.

#pragma once

#include <filesystem>
#include <string>

#include "cli/csv_table.h"

namespace lockstep {

class ResultTable {
 public:
  ResultTable(std::filesystem::path path, CsvTable table)
      : path_(std::move(path)), table_(std::move(table)) {}

  std::filesystem::path result_path() const { return path_.string() + ".jsonl"; }

  // Refuses a file at the path, unless it is exactly what the results give, and so may be replaced.
  absl::Status CheckReplaceable() const;
  // Call it before the results change. After a run that was killed, the copy shows that the table
  // is still as it was written.
  absl::Status KeepCopy() const;
  // Writes the rows that have results. The file appears whole or not at all.
  absl::Status Write() const;

 private:
  std::filesystem::path copy_path() const { return path_.string() + ".previous"; }
  absl::StatusOr<std::string> Render() const;

  std::filesystem::path path_;
  CsvTable table_;
};

}  // namespace lockstep
