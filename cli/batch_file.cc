#include "cli/batch_file.h"

namespace lockstep {

absl::StatusOr<json::object> ParseBatchLine(std::string_view line) {
  absl::StatusOr<json::value> value = ParseJson(ReplaceLoneSurrogates(std::string(line)),
                                                kDefaultMaxJsonDepth, HugeNumbers::kRefuse);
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
