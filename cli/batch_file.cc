#include "cli/batch_file.h"

#include <spdlog/spdlog.h>

#include "cli/constraint_flags.h"
#include "common/base/file.h"

namespace lockstep {

absl::StatusOr<std::string> ReadBatch(const std::string& file) {
  ASSIGN_OR_RETURN(std::string text, ReadTextFile(PathOf(file), kMaxBatchSizeBytes));
  if (text.starts_with("\x1F\x8B"))
    return InvalidArgument("{}: this is gzipped; unpack it first", file);
  const std::optional<std::string_view> first = LineReader(text).Next();
  if (!first) spdlog::warn("{}: there are no requests", file);
  // Each line of an array, or of an indented object, would otherwise be an error of its own.
  const absl::StatusOr<json::value> whole = ParseJson(text);
  if (first && whole.ok() && (whole->is_array() || !ParseJson(*first).ok())) {
    return InvalidArgument(
        "{}: a batch has one request on each line; `jq -c '{}'` converts this file", file,
        whole->is_array() ? ".[]" : ".");
  }
  return text;
}

absl::StatusOr<json::object> ParseBatchLine(std::string_view line) {
  absl::StatusOr<json::value> value = ParseJson(line, kDefaultMaxJsonDepth, HugeNumbers::kRefuse);
  if (!value.ok()) {
    constexpr std::string_view kFirstLine = "line 1, ";
    const std::string_view message = Message(value.status());
    return InvalidArgument("{}",
                           message.substr(message.starts_with(kFirstLine) ? kFirstLine.size() : 0));
  }
  if (!value->is_object()) return InvalidArgument("expected a JSON object");
  return std::move(value->get_object());
}

}  // namespace lockstep
