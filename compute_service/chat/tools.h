// The tools that a chat offers to its model, read and validated.

#pragma once

#include <optional>
#include <set>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"

namespace lockstep::compute {

bool IsToolNameByte(char byte);

// What the input of a custom tool must match.
struct InputGrammar {
  bool is_regex = false;  // Otherwise it is in Lark's syntax.
  std::string definition;
};

// The model sees a custom tool as a function with this one parameter, a string.
inline constexpr std::string_view kCustomInputKey = "input";

struct Tool {
  std::string name;
  std::string description;
  json::object parameters;  // A schema of objects.
  bool is_strict = false;   // Its schema is enforced whole, or the request is refused.
  bool is_allowed = true;   // Otherwise it is shown, but cannot be called.
  std::optional<InputGrammar> input_grammar;
};

enum class ToolChoice { kAuto, kNone, kRequired };

struct ToolUse {
  // `tools` is as OpenAI's API has them. If a name is given, exactly one call goes to that tool.
  static absl::StatusOr<ToolUse> Read(json::array tools, ToolChoice choice, std::string_view name);

  // Forbids calls of all other tools.
  absl::Status AllowOnly(const std::set<std::string>& names);

  bool may_answer() const { return choice != ToolChoice::kRequired; }

  json::array definitions;  // For the chat template. Functions are as the request gave them.
  std::vector<Tool> tools;
  ToolChoice choice = ToolChoice::kAuto;
  bool is_parallel = true;
  // A line for each fault that was tolerated in the parameters of a tool that is not strict.
  std::vector<std::string> left_out;
};

// Rewrites an earlier call of a custom tool as the call of a function. Other calls stay as they
// are.
void ShowCustomCallAsFunction(json::value& call);

}  // namespace lockstep::compute
