#include "cli/table_batch.h"

#include <iconv.h>
#include <spdlog/spdlog.h>

#include <filesystem>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "cli/batch_file.h"
#include "cli/constraint_flags.h"
#include "common/base/file.h"
#include "common/base/json.h"
#include "common/base/utf8.h"

namespace lockstep {
namespace {

constexpr size_t kMaxTableSizeBytes = 256 << 20;

// The prompt is texts[0], the cell of columns[0], texts[1], and so on.
struct PromptTemplate {
  std::vector<std::string> texts = {""};
  std::vector<std::string> columns;
};

absl::StatusOr<PromptTemplate> ParsePromptTemplate(std::string_view text) {
  RETURN_IF_ERROR(CheckUtf8(text));
  PromptTemplate parsed;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text.substr(at, 2) == "{{" || text.substr(at, 2) == "}}") {
      parsed.texts.back() += text[at++];
    } else if (text[at] != '{') {
      parsed.texts.back() += text[at];
    } else {
      const size_t end = text.find('}', at);
      if (end == std::string_view::npos)
        return InvalidArgument("{}: this `{{` is never closed; write `{{{{` for a brace",
                               LineAndColumn(text, at));
      absl::StripAsciiWhitespace(&parsed.columns.emplace_back(text.substr(at + 1, end - at - 1)));
      parsed.texts.emplace_back();
      at = end;
    }
  }
  if (parsed.columns.empty()) return InvalidArgument("it names no column; write one as {{NAME}}");
  return parsed;
}

absl::StatusOr<std::string> ToUtf8(std::string bytes, const std::string& encoding) {
  iconv_t converter = iconv_open("UTF-8", encoding.c_str());
  if (reinterpret_cast<intptr_t>(converter) == -1)
    return InvalidArgument("the encoding \"{}\" is unknown", encoding);
  std::string text(4 * bytes.size(), '\0');
  char* in = bytes.data();
  char* out = text.data();
  size_t in_size = bytes.size();
  size_t out_size = text.size();
  iconv(converter, &in, &in_size, &out, &out_size);
  iconv_close(converter);
  if (in_size > 0)
    return InvalidArgument("byte {} is not valid in {}", in - bytes.data(), encoding);
  text.resize(out - text.data());
  return text;
}

absl::StatusOr<std::string> DecodeTable(std::string bytes, const std::string& encoding) {
  if (bytes.starts_with("PK\x03\x04") || bytes.starts_with("\xD0\xCF\x11\xE0"))
    return InvalidArgument("this is a workbook; save its sheet as \"CSV UTF-8\"");
  if (!encoding.empty()) {
    ASSIGN_OR_RETURN(bytes, ToUtf8(std::move(bytes), encoding));
  }
  ASSIGN_OR_RETURN(std::string text, DecodeText(std::move(bytes)));
  if (const absl::Status status = CheckUtf8(text); !status.ok()) {
    return InvalidArgument(
        "{}; save the table as \"CSV UTF-8\", or name its encoding, as in --encoding windows-1252",
        Message(status));
  }
  return text;
}

}  // namespace

bool IsTableName(const std::string& file) {
  const std::string extension =
      absl::AsciiStrToLower(std::filesystem::path(file).extension().string());
  return extension == ".csv" || extension == ".tsv";
}

absl::StatusOr<TableBatch> TableBatch::Read(const std::string& file, const TableOptions& options) {
  ASSIGN_OR_RETURN(const PromptTemplate prompts,
                   At("--prompt-template", ParsePromptTemplate(options.prompt_template)));
  ASSIGN_OR_RETURN(std::string bytes, ReadFile(PathOf(file), kMaxTableSizeBytes));
  ASSIGN_OR_RETURN(const std::string text,
                   At(file, DecodeTable(std::move(bytes), options.encoding)));
  TableBatch batch;
  ASSIGN_OR_RETURN(batch.table, At(file, CsvTable::Parse(text, prompts.columns)));
  if (batch.table.rows.empty()) spdlog::warn("{}: there are no rows under the header", file);
  int64_t line_number = 1;
  for (const CsvTable::Row& row : batch.table.rows) {
    std::string prompt = prompts.texts[0];
    for (size_t i = 0; i < prompts.columns.size(); ++i)
      prompt += row.cells[batch.table.IndexOf(prompts.columns[i])] + prompts.texts[i + 1];
    // A line break in a cell is CRLF or LF, depending on the program that saved it.
    absl::StrReplaceAll({{"\r\n", "\n"}}, &prompt);
    batch.lines.append(row.number - std::exchange(line_number, row.number), '\n');
    batch.lines += WriteJson({{"id", row.number}, {"prompt", prompt}});
    if (batch.lines.size() > kMaxBatchSizeBytes)
      return InvalidArgument("{}: its prompts have more than {} bytes; split the table", file,
                             kMaxBatchSizeBytes);
  }
  return batch;
}

}  // namespace lockstep
