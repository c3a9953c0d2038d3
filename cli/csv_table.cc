#include "cli/csv_table.h"

#include <csv.h>
#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include <algorithm>
#include <array>
#include <functional>
#include <optional>
#include <tuple>
#include <utility>

#include "absl/strings/ascii.h"
#include "common/base/json.h"
#include "common/base/json_fields.h"

namespace lockstep {
namespace {

constexpr std::string_view kDelimiters = ",;\t|";
constexpr size_t kMaxTitleRowCount = 100;
constexpr size_t kCellBlockSizeBytes = 1 << 16;

std::string_view Trimmed(std::string_view text) {
  text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
  return text.substr(0, text.find_last_not_of(" \t\r\n") + 1);
}

bool IsBlank(const std::string& cell) { return Trimmed(cell).empty(); }

// A text split by one delimiter.
struct Split {
  char delimiter;
  std::vector<CsvTable::Row> rows;  // Those that are not empty.
  CsvTable::Row next = {1};
  int last_terminator = 0;
  bool has_bad_quote = false;  // It is in row `next`.
  std::optional<size_t> header;
};

Split SplitRows(std::string_view text, char delimiter) {
  const auto on_cell = [](void* bytes, size_t size, void* split) {
    static_cast<Split*>(split)->next.cells.emplace_back(
        std::string_view(static_cast<char*>(bytes), size));
  };
  const auto on_row = [](int terminator, void* data) {
    Split& split = *static_cast<Split*>(data);
    if (std::exchange(split.last_terminator, terminator) == '\r' && terminator == '\n' &&
        split.next.cells.empty())
      return;
    CsvTable::Row row = std::exchange(split.next, {split.next.number + 1});
    if (!std::ranges::all_of(row.cells, IsBlank)) split.rows.push_back(std::move(row));
  };
  Split split = {delimiter};
  csv_parser parser;
  csv_init(&parser, CSV_STRICT | CSV_STRICT_FINI | CSV_REPALL_NL);
  csv_set_delim(&parser, delimiter);
  csv_set_blk_size(&parser, kCellBlockSizeBytes);
  csv_set_space_func(&parser, [](unsigned char) { return 0; });
  split.has_bad_quote =
      csv_parse(&parser, text.data(), text.size(), on_cell, on_row, &split) != text.size() ||
      csv_fini(&parser, on_cell, on_row, &split) != 0;
  csv_free(&parser);
  return split;
}

// A title is narrower than the header, or an empty row sets it apart. So a row of data that happens
// to hold the name of a column is not taken for the header.
std::optional<size_t> FindHeader(const Split& split, std::span<const std::string> columns) {
  int64_t title_width = 0;  // The most cells with text in a row since the last empty row.
  for (size_t i = 0; i < std::min(split.rows.size(), kMaxTitleRowCount); ++i) {
    if (i > 0 && split.rows[i].number > split.rows[i - 1].number + 1) title_width = 0;
    const int64_t width = std::ranges::count_if(split.rows[i].cells, std::not_fn(IsBlank));
    const auto has = [&](std::string_view column) {
      return std::ranges::count(split.rows[i].cells, column, Trimmed) > 0;
    };
    if (width > title_width && std::ranges::all_of(columns, has)) return i;
    title_width = std::max(title_width, width);
  }
  return std::nullopt;
}

// The first row under the header that has text beyond the header's last column, or null.
const CsvTable::Row* FindLongRow(const Split& split) {
  const size_t width = split.rows[*split.header].cells.size();
  for (const CsvTable::Row& row : std::span(split.rows).subspan(*split.header)) {
    if (row.cells.size() > width &&
        !std::ranges::all_of(std::span(row.cells).subspan(width), IsBlank))
      return &row;
  }
  return nullptr;
}

// The greater, the likelier it is that the delimiter is the file's own.
auto FitOf(const Split& split) {
  const size_t width = split.rows.empty() ? 0 : split.rows[split.header.value_or(0)].cells.size();
  return std::tuple(split.header.has_value(), width,
                    split.header && !split.has_bad_quote && FindLongRow(split) == nullptr);
}

absl::Status CheckSplit(const Split& split, std::span<const std::string> columns) {
  if (split.has_bad_quote && (split.header || split.rows.empty())) {
    return InvalidArgument(
        "row {}: a quote is misplaced or never closed; put the whole cell in quotes, and double "
        "each quote in it",
        split.next.number);
  }
  if (split.rows.empty()) return InvalidArgument("the table is empty");
  if (!split.header) {
    return InvalidArgument(
        "no header row has the prompt template's columns, {}; the first row has {}",
        fmt::join(columns, ", "),
        Excerpt(fmt::format("{}", fmt::join(split.rows[0].cells, ", ")), 300));
  }
  const CsvTable::Row& header = split.rows[*split.header];
  for (const std::string& column : columns) {
    if (std::ranges::count(header.cells, column, Trimmed) > 1)
      return InvalidArgument("row {}: two columns are called \"{}\"", header.number, column);
  }
  const CsvTable::Row* row = FindLongRow(split);
  if (row == nullptr) return absl::OkStatus();
  return InvalidArgument(
      "row {} has {} cells, but the header has {}; put a cell that holds the delimiter in quotes",
      row->number, row->cells.size(), header.cells.size());
}

bool IsFormula(std::string_view cell) {
  if (cell.starts_with('\t') || cell.starts_with('\r')) return true;
  const std::string_view text = Trimmed(cell);
  const auto starts_with = [&](std::string_view mark) { return text.starts_with(mark); };
  const bool is_number =
      IsJsonNumber(text) || (text.size() > 1 && absl::ascii_isdigit(text.back()) &&
                             text.find_first_not_of("0123456789.,", 1) == std::string_view::npos);
  // Some spreadsheets take the full-width forms too.
  return std::ranges::any_of(std::array{"=", "@", "＝", "＠", "＋", "－"}, starts_with) ||
         ((starts_with("+") || starts_with("-")) && !is_number);
}

}  // namespace

absl::StatusOr<CsvTable> CsvTable::Parse(std::string_view text,
                                         std::span<const std::string> columns) {
  const auto split_by = [&](char delimiter) {
    Split split = SplitRows(text, delimiter);
    split.header = FindHeader(split, columns);
    return split;
  };
  Split best = split_by(kDelimiters[0]);
  for (const char delimiter : kDelimiters.substr(1)) {
    if (Split split = split_by(delimiter); FitOf(split) > FitOf(best)) best = std::move(split);
  }
  RETURN_IF_ERROR(CheckSplit(best, columns));
  if (*best.header > 0 && !best.rows[0].cells[0].starts_with("sep="))
    spdlog::warn("the header is row {}, so the rows above it are skipped",
                 best.rows[*best.header].number);
  CsvTable table = {best.delimiter, std::move(best.rows[*best.header].cells)};
  // A single column shows no delimiter.
  if (table.header.size() == 1 && table.delimiter != ';') table.delimiter = ',';
  for (Row& row : std::span(best.rows).subspan(*best.header + 1))
    table.rows.emplace_back(std::move(row)).cells.resize(table.header.size());
  return table;
}

size_t CsvTable::IndexOf(std::string_view column) const {
  return std::ranges::find(header, column, Trimmed) - header.begin();
}

std::string WriteCsvRow(std::span<const std::string> cells, char delimiter) {
  std::vector<std::string> quoted;
  for (const std::string& cell : cells) {
    const std::string text = IsFormula(cell) ? "'" + cell : cell;
    std::string& out = quoted.emplace_back(csv_write(nullptr, 0, text.data(), text.size()), '\0');
    csv_write(out.data(), out.size(), text.data(), text.size());
  }
  return fmt::format("{}\r\n", fmt::join(quoted, std::string(1, delimiter)));
}

}  // namespace lockstep
