// The tools that a chat offers, and the form in which its model calls them.

#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/json.h"
#include "common/tokens/vocabulary.h"

namespace lockstep::compute {

enum class CallStyle {
  kHarmony,  // commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS
  kTags,     // <tool_call>\n{"name": "NAME", "arguments": ARGUMENTS}\n</tool_call>
  kPlain,    // {"tool": "NAME", "arguments": ARGUMENTS}
};

// A model's way to write a call. Control tokens are given by their names.
struct CallSyntax {
  static CallSyntax Of(const Vocabulary& vocabulary, std::string_view chat_template);

  CallStyle style = CallStyle::kPlain;
  // A call is `opener`, `before_name`, the name, `after_name`, the arguments and `closer`.
  std::string_view opener;
  // So much white space may follow the opener's first byte, which is then a brace.
  int max_opener_gap_bytes = 0;
  // A regular expression for what free text cannot hold: the opener, and near misses of it. A model
  // that sets out to write one of those is led into a call, or away from it under `none`.
  std::string_view opener_pattern;
  std::string_view before_name;
  std::string_view after_name;
  std::string_view closer;
  std::string_view separator;  // Between calls.
  // Around an answer under a schema, where that could else be taken for a call.
  std::string_view before_answer;
  std::string_view after_answer;
  std::vector<std::pair<std::string_view, TokenId>> control_tokens;  // Those that these name.
};

inline constexpr std::string_view kHarmonyAnswer = "final<|message|>";
inline constexpr std::string_view kHarmonyPreamble = "commentary<|message|>";

struct Tool {
  std::string name;
  std::string description;
  json::object parameters;  // A schema of objects.
  bool is_strict = false;   // Its schema is enforced whole, or the request is refused.
};

enum class ToolChoice { kAuto, kNone, kRequired };

struct ToolUse {
  // `tools` is as OpenAI's API has them. If a name is given, exactly one call goes to that tool.
  static absl::StatusOr<ToolUse> Read(const json::array& tools, ToolChoice choice,
                                      std::string_view name);

  bool may_answer() const { return choice != ToolChoice::kRequired; }

  std::vector<Tool> tools;
  ToolChoice choice = ToolChoice::kAuto;
  std::optional<size_t> only_index;
  bool is_parallel = true;
  // What was put right in the parameters of tools that are not strict, a line each.
  std::vector<std::string> left_out;
};

}  // namespace lockstep::compute
