// The tools that a chat offers to its model, read and validated.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"

namespace lockstep::compute {

bool IsToolNameByte(char byte);

struct Tool {
  std::string name;
  std::string description;
  json::object parameters;  // A schema of objects.
  bool is_strict = false;   // Its schema is enforced whole, or the request is refused.
};

enum class ToolChoice { kAuto, kNone, kRequired };

struct ToolUse {
  // `tools` is as OpenAI's API has them. If a name is given, exactly one call goes to that tool.
  static absl::StatusOr<ToolUse> Read(json::array tools, ToolChoice choice, std::string_view name);

  bool may_answer() const { return choice != ToolChoice::kRequired; }

  json::array definitions;  // As the request gave them, for the chat template.
  std::vector<Tool> tools;
  ToolChoice choice = ToolChoice::kAuto;
  std::optional<size_t> only_index;
  bool is_parallel = true;
  // A line for each fault that was tolerated in the parameters of a tool that is not strict.
  std::vector<std::string> left_out;
};

}  // namespace lockstep::compute
