#include "compute_service/server/http/apis/custom_tools.h"

#include "common/base/json_access.h"

namespace lockstep::compute::http {

std::set<std::string> CustomToolNames(const v1::Generation& generation) {
  std::set<std::string> names;
  const json::value tools = ParseJson(generation.prompt().chat().tools_json()).value_or(nullptr);
  for (const json::value& tool : ItemsOf(tools)) {
    if (Member(tool, "type") == "custom")
      names.emplace(StringOf(Member(Member(tool, "custom"), "name")));
  }
  return names;
}

std::string CustomInput::Take(std::string_view arguments) {
  constexpr int kQuotesBeforeInput = 3;
  std::string input;
  for (const char byte : arguments) {
    std::string settled(1, byte);
    if (byte == '\\' || !escape_.empty()) {
      // The grammar allows only valid escapes, so one is finished as soon as it parses.
      const absl::StatusOr<json::value> decoded = ParseJson('"' + (escape_ += byte) + '"');
      if (!decoded.ok()) continue;
      settled = StringOf(*decoded);
      escape_.clear();
    } else if (byte == '"') {
      ++quote_count_;
      continue;
    }
    if (quote_count_ == kQuotesBeforeInput) input += settled;
  }
  return input;
}

}  // namespace lockstep::compute::http
