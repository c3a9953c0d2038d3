#include "compute_service/chat/tools.h"

#include <set>

#include "absl/strings/ascii.h"
#include "common/base/json_access.h"
#include "common/base/json_fields.h"

namespace lockstep::compute {
namespace {

constexpr size_t kMaxNameSizeBytes = 128;
constexpr size_t kMaxToolCount = 1024;

absl::Status ReadParameters(const json::value& parameters, Tool& tool,
                            std::vector<std::string>& left_out) {
  if (parameters.is_null()) return absl::OkStatus();
  const json::value& type = Member(parameters, "type");
  const bool is_of_objects =
      parameters.is_object() && (type.is_null() || type == "object" ||
                                 std::ranges::count(ItemsOf(type), "object", StringOf) > 0);
  if (!is_of_objects) {
    const absl::Status fault = Expected("the schema of an object", parameters);
    if (tool.is_strict) return fault;
    left_out.push_back(fmt::format("the parameters of \"{}\": {}: {}", tool.name,
                                   parameters.is_object() ? "#/type" : "#", Message(fault)));
  }
  if (!parameters.is_object()) tool.parameters.clear();
  if (!MembersOf(parameters).empty()) tool.parameters = parameters.get_object();
  return absl::OkStatus();
}

absl::StatusOr<std::optional<InputGrammar>> ReadInputFormat(const json::value& format) {
  if (format.is_null() || Member(format, "type") == "text") return std::nullopt;
  const json::value& grammar = Member(format, "grammar");
  const json::value& syntax = Member(grammar, "syntax");
  if (Member(format, "type") != "grammar" || (syntax != "lark" && syntax != "regex"))
    return Expected("text, or a grammar whose syntax is lark or regex", format);
  ASSIGN_OR_RETURN(std::string definition,
                   At("definition", As<std::string>(Member(grammar, "definition"))));
  return InputGrammar{syntax == "regex", std::move(definition)};
}

// Models are trained to call functions, so the grammar is shown as a parameter's description.
json::object FunctionOfCustomTool(const json::value& custom,
                                  const std::optional<InputGrammar>& grammar) {
  json::object input = {{"type", "string"}, {"description", "The input of the tool."}};
  if (grammar) {
    input["description"] =
        fmt::format("The input of the tool, which must match this {}:\n{}",
                    grammar->is_regex ? "regular expression" : "Lark grammar", grammar->definition);
  }
  json::object parameters = {{"type", "object"}};
  parameters["properties"].emplace_object()[kCustomInputKey] = std::move(input);
  parameters["required"].emplace_array().emplace_back(kCustomInputKey);
  return {{"name", Member(custom, "name")},
          {"description", StringOf(Member(custom, "description"))},
          {"parameters", std::move(parameters)}};
}

// A custom tool's `value` is rewritten as a function.
absl::StatusOr<Tool> ReadTool(json::value& value, std::vector<std::string>& left_out) {
  std::optional<InputGrammar> input_grammar;
  if (Member(value, "type") == "custom") {
    const json::value& custom = Member(value, "custom");
    if (!custom.is_object()) return At("custom", Expected("an object", custom));
    ASSIGN_OR_RETURN(input_grammar, At("format", ReadInputFormat(Member(custom, "format"))));
    value = json::object{{"type", "function"},
                         {"function", FunctionOfCustomTool(custom, input_grammar)}};
  }
  if (const json::value& type = Member(value, "type"); !type.is_null() && type != "function") {
    return At("type", Expected(R"("function" or "custom")", type));
  }
  const json::value& function = Member(value, "function");
  if (!function.is_object()) return At("function", Expected("an object", function));
  Tool tool = {.parameters = {{"properties", json::object()}, {"additionalProperties", false}}};
  RETURN_IF_ERROR(ReadInto(function.get_object(), "name", tool.name));
  RETURN_IF_ERROR(ReadInto(function.get_object(), "description", tool.description));
  tool.input_grammar = std::move(input_grammar);
  tool.is_strict = Member(function, "strict") == true;
  if (tool.name.empty() || tool.name.size() > kMaxNameSizeBytes ||
      !std::ranges::all_of(tool.name, IsToolNameByte)) {
    return At("name",
              Expected(fmt::format("1 to {} of a-z, A-Z, 0-9, _, - and .", kMaxNameSizeBytes),
                       Member(function, "name")));
  }
  RETURN_IF_ERROR(At("parameters", ReadParameters(Member(function, "parameters"), tool, left_out)));
  tool.parameters["type"] = "object";
  return tool;
}

}  // namespace

bool IsToolNameByte(char byte) {
  return absl::ascii_isalnum(byte) || byte == '_' || byte == '-' || byte == '.';
}

absl::StatusOr<ToolUse> ToolUse::Read(json::array tools, ToolChoice choice, std::string_view name) {
  if (tools.size() > kMaxToolCount) {
    return InvalidArgument("tools: there are {}; the limit is {}", tools.size(), kMaxToolCount);
  }
  ToolUse use = {.choice = choice};
  std::set<std::string> names;
  for (json::value& value : tools) {
    const std::string place = fmt::format("tools[{}]", use.tools.size());
    ASSIGN_OR_RETURN(Tool tool, At(place, ReadTool(value, use.left_out)));
    if (!names.insert(tool.name).second) {
      return InvalidArgument("{}: an earlier tool is called \"{}\" too", place, tool.name);
    }
    use.tools.push_back(std::move(tool));
  }
  if (!name.empty()) {
    RETURN_IF_ERROR(use.AllowOnly({std::string(name)}));
    if (choice == ToolChoice::kNone) return InvalidArgument("tool_choice: none names no tool");
    use.choice = ToolChoice::kRequired;
    use.is_parallel = false;
  }
  if (tools.empty() && choice == ToolChoice::kRequired) {
    return InvalidArgument("tool_choice: a call is required, but there are no tools");
  }
  use.definitions = std::move(tools);
  return use;
}

absl::Status ToolUse::AllowOnly(const std::set<std::string>& names) {
  for (const std::string& name : names) {
    const auto tool = std::ranges::find(tools, name, &Tool::name);
    if (tool != tools.end() && tool->is_allowed) continue;
    return InvalidArgument("tool_choice: no tool is called \"{}\"",
                           Excerpt(name, kMaxNameSizeBytes));
  }
  for (Tool& tool : tools) tool.is_allowed = names.contains(tool.name);
  return absl::OkStatus();
}

void ShowCustomCallAsFunction(json::value& call) {
  const json::value& custom = Member(call, "custom");
  if (!custom.is_object()) return;
  json::object function = {{"name", Member(custom, "name")}};
  function["arguments"].emplace_object()[kCustomInputKey] = StringOf(Member(custom, "input"));
  call = json::object{
      {"id", Member(call, "id")}, {"type", "function"}, {"function", std::move(function)}};
}

}  // namespace lockstep::compute
