#include "cli/result_table.h"

#include <fcntl.h>

#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "cli/batch_file.h"
#include "common/base/file.h"
#include "common/base/json_access.h"
#include "common/base/json_string_tracker.h"
#include "common/base/staged_folder.h"
#include "common/base/utf8.h"

namespace lockstep {
namespace {

struct Answer {
  std::vector<std::pair<std::string, std::string>> fields;
  std::string error;
};

// A string loses its quotes and null is empty. Any other value keeps the model's own text, since
// parsing could round a number.
std::string CellOf(std::string value) {
  absl::StripAsciiWhitespace(&value);
  if (value.starts_with('"')) return std::string(StringOf(ParseJson(value).value_or(nullptr)));
  return value == "null" ? "" : value;
}

// `object` is a whole JSON object.
void AddMembers(std::string_view object, Answer& answer) {
  JsonStringTracker strings;
  int depth = 0;
  std::string key;
  std::string part;
  for (const char byte : object) {
    const bool is_mark = !strings.Take(byte);
    if (is_mark && (byte == '}' || byte == ']')) --depth;
    if (is_mark && depth == 1 && byte == ':') {
      key = std::exchange(part, "");
    } else if (is_mark && ((depth == 1 && byte == ',') || (depth == 0 && byte == '}'))) {
      if (!key.empty()) answer.fields.emplace_back(CellOf(key), CellOf(std::exchange(part, "")));
    } else if (depth > 0) {
      part += byte;
    }
    if (is_mark && (byte == '{' || byte == '[')) ++depth;
  }
}

Answer AnswerOf(const json::value& result) {
  Answer answer = {.error = std::string(StringOf(Member(result, "error")))};
  if (!answer.error.empty()) return answer;
  const json::value& reason = Member(result, "finish_reason");
  if (reason == "length") answer.error = "the answer was cut short by max_tokens";
  if (reason == "forced_end") answer.error = "max_tokens ran out, so the ending was forced";
  const std::string text(StringOf(Member(result, "text")));
  if (Member(Member(result, "request"), "kind") != "json_schema") {
    answer.fields.emplace_back("answer", text);
  } else if (const absl::StatusOr<json::value> value = ParseJson(text);
             value.ok() && reason != "length") {
    if (value->is_object()) AddMembers(text, answer);
    if (!value->is_object()) answer.fields.emplace_back("answer", CellOf(text));
  }
  return answer;
}

// The schema's properties have columns even if no row has them.
std::vector<std::string> DeclaredFields(const json::value& result) {
  const json::value schema =
      ParseJson(StringOf(Member(Member(result, "request"), "grammar"))).value_or(nullptr);
  std::vector<std::string> names;
  for (const json::key_value_pair& property : MembersOf(Member(schema, "properties")))
    names.emplace_back(property.key());
  return names;
}

}  // namespace

absl::StatusOr<std::string> ResultTable::Render() const {
  ASSIGN_OR_RETURN(const MappedFile results, MappedFile::Open(result_path()));
  std::vector<std::string> header = table_.header;
  const auto add_column = [&](std::string name) {
    while (std::ranges::count(header, name) > 0) name.insert(0, "answer_");
    header.push_back(std::move(name));
    return header.size() - 1;
  };
  std::map<std::string, size_t> columns;  // By the name of a field.
  std::vector<Answer> answers;
  LineReader lines(results.bytes());
  while (const std::optional<std::string_view> line = lines.Next()) {
    const absl::StatusOr<json::value> result = ParseJson(*line);
    if (!result.ok() || answers.size() == table_.rows.size()) break;
    std::vector<std::string> names =
        columns.empty() ? DeclaredFields(*result) : std::vector<std::string>();
    for (const auto& [name, cell] : answers.emplace_back(AnswerOf(*result)).fields)
      names.push_back(name);
    for (const std::string& name : names) {
      if (!columns.contains(name)) columns[name] = add_column(name);
    }
  }
  add_column("error");

  const char delimiter = path_.extension() == ".tsv" ? '\t' : table_.delimiter == ';' ? ';' : ',';
  // Without the mark, Excel does not read the file as UTF-8.
  std::string text = std::string(kByteOrderMark) + WriteCsvRow(header, delimiter);
  for (size_t i = 0; i < answers.size(); ++i) {
    std::vector<std::string> cells = table_.rows[i].cells;
    cells.resize(header.size());
    for (auto& [name, cell] : answers[i].fields) cells[columns[name]] = std::move(cell);
    cells.back() = answers[i].error;
    text += WriteCsvRow(cells, delimiter);
  }
  return text;
}

absl::Status ResultTable::CheckReplaceable() const {
  const absl::StatusOr<MappedFile> file = MappedFile::Open(path_);
  if (absl::IsNotFound(file.status())) return absl::OkStatus();
  RETURN_IF_ERROR(file.status());
  const std::string_view bytes = file->bytes();
  if (std::filesystem::is_regular_file(path_) &&
      (bytes.empty() || bytes == Render().value_or("") ||
       bytes == ReadFile(copy_path(), bytes.size()).value_or(""))) {
    return absl::OkStatus();
  }
  return InvalidArgument(
      "{}: it is not the table that this batch wrote, or it has been edited; name another file, or "
      "remove this one",
      path_.string());
}

absl::Status ResultTable::KeepCopy() const {
  std::error_code error;
  if (std::filesystem::exists(path_, error))
    std::filesystem::copy_file(path_, copy_path(),
                               std::filesystem::copy_options::overwrite_existing, error);
  return error ? InvalidArgument("{}: {}", copy_path().string(), error.message())
               : absl::OkStatus();
}

absl::Status ResultTable::Write() const {
  ASSIGN_OR_RETURN(const std::string text, Render());
  ASSIGN_OR_RETURN(const OutputFile file,
                   OutputFile::Open(path_.string() + ".partial", O_WRONLY | O_CREAT | O_TRUNC));
  RETURN_IF_ERROR(file.WriteAt(0, text));
  RETURN_IF_ERROR(file.Sync());
  std::error_code error;
  std::filesystem::rename(file.path(), path_, error);
  if (!error) std::filesystem::remove(copy_path(), error);
  return error ? InvalidArgument("{}: {}", path_.string(), error.message()) : absl::OkStatus();
}

}  // namespace lockstep
