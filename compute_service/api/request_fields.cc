#include "compute_service/api/request_fields.h"

#include <array>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "compute_service/api/field_json.h"

namespace lockstep::compute {
namespace {

absl::Status ReadMessage(const json::value& value, v1::Message& message) {
  if (!value.is_object()) return Expected("an object with a role and content", value);
  const json::object& object = value.get_object();
  RETURN_IF_ERROR(ReadInto(object, "role", *message.mutable_role()));
  if (const json::value* content = Find(object, "content")) {
    ASSIGN_OR_RETURN(*message.mutable_content(), At("content", ContentOf(*content)));
  } else if (!object.contains("content") && message.role() != "assistant" &&
             message.role() != "tool") {
    return InvalidArgument("the content is missing");
  }
  if (message.content().empty())
    message.set_content(std::string(StringOf(Member(value, "refusal"))));
  if (Find(object, "function_call") != nullptr)
    return InvalidArgument("function_call is retired; use tool_calls");
  if (const json::value* calls = Find(object, "tool_calls");
      calls != nullptr && !calls->is_array()) {
    return At("tool_calls", Expected("a list", *calls));
  }
  json::object extra;
  for (const auto& member : object) {
    if (member.key() != "role" && member.key() != "content" && !member.value().is_null())
      extra.insert(member);
  }
  if (!extra.empty()) message.set_extra_json(WriteJson(extra));
  return absl::OkStatus();
}

std::string_view ToolNameOf(const json::value& tool) {
  return StringOf(
      Member(Member(tool, Member(tool, "type") == "custom" ? "custom" : "function"), "name"));
}

absl::Status ReadAllowedTools(const json::value& allowed, v1::Chat& chat) {
  const json::value& mode = Member(allowed, "mode");
  const json::value& tools = Member(allowed, "tools");
  if ((mode != "auto" && mode != "required") || !tools.is_array())
    return Expected("allowed_tools with a mode, auto or required, and a list of tools", allowed);
  for (const json::value& tool : ItemsOf(tools)) {
    if (ToolNameOf(tool).empty()) return Expected("a tool with a name", tool);
    chat.add_allowed_tool_names(std::string(ToolNameOf(tool)));
  }
  if (mode == "required") chat.set_tool_choice(v1::TOOL_CHOICE_REQUIRED);
  if (!ItemsOf(tools).empty()) return absl::OkStatus();
  chat.set_tool_choice(v1::TOOL_CHOICE_NONE);
  return mode == "auto" ? absl::OkStatus()
                        : InvalidArgument("a call is required, but no tool is allowed");
}

absl::Status ReadToolChoice(const json::value& choice, v1::Chat& chat) {
  if (Member(choice, "type") == "allowed_tools")
    return ReadAllowedTools(Member(choice, "allowed_tools"), chat);
  const std::string_view name = ToolNameOf(choice);
  if (choice == "none") {
    chat.set_tool_choice(v1::TOOL_CHOICE_NONE);
  } else if (choice == "required") {
    chat.set_tool_choice(v1::TOOL_CHOICE_REQUIRED);
  } else if (!name.empty()) {
    chat.set_tool_name(std::string(name));
  } else if (choice != "auto") {
    return Expected(
        R"("auto", "none", "required" or {"type": "function", "function": {"name": NAME}})",
        choice);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::string> ContentOf(const json::value& content) {
  if (!content.is_array()) return As<std::string>(content);
  std::string text;
  for (const json::value& part : content.get_array()) {
    if (Member(part, "refusal").is_string()) {
      text += StringOf(Member(part, "refusal"));
      continue;
    }
    if (const std::string_view type = StringOf(Member(part, "type"));
        !type.empty() && !Member(part, "text").is_string() && type != "text") {
      return InvalidArgument(
          "a part of type \"{}\" is not supported; Lockstep reads text, and no images, audio or "
          "files",
          Excerpt(type, 40));
    }
    if (!Member(part, "text").is_string()) return Expected("a part with text", part);
    text += StringOf(Member(part, "text"));
  }
  return text;
}

std::span<const std::string_view> ConversationFieldNames() {
  static constexpr auto kNames = std::to_array<std::string_view>(
      {"messages", "tools", "tool_choice", "parallel_tool_calls", "lenient_tools", "date",
       "schema_description", "continue_final_message", "add_generation_prompt"});
  return kNames;
}

absl::Status ReadConversation(const json::object& request, v1::Chat& chat) {
  if (const json::value* messages = Find(request, "messages")) {
    if (ItemsOf(*messages).empty())
      return AtField("messages", Expected("a list of messages", *messages));
    for (size_t i = 0; const json::value& message : ItemsOf(*messages)) {
      RETURN_IF_ERROR(WithField("messages", At(fmt::format("messages[{}]", i++),
                                               ReadMessage(message, *chat.add_messages()))));
    }
  }
  if (const json::value* tools = Find(request, "tools")) {
    if (!tools->is_array()) return AtField("tools", Expected("a list", *tools));
    chat.set_tools_json(WriteJson(*tools));
  }
  if (const json::value* choice = Find(request, "tool_choice")) {
    RETURN_IF_ERROR(AtField("tool_choice", ReadToolChoice(*choice, chat)));
  }
  RETURN_IF_ERROR(Read<bool>(request, "parallel_tool_calls",
                             [&](bool on) { chat.set_no_parallel_tool_calls(!on); }));
  RETURN_IF_ERROR(
      Read<bool>(request, "lenient_tools", [&](bool on) { chat.set_lenient_tools(on); }));
  RETURN_IF_ERROR(Read<bool>(request, "continue_final_message",
                             [&](bool on) { chat.set_continue_final_message(on); }));
  bool opens_turn = !chat.continue_final_message();
  RETURN_IF_ERROR(ReadInto(request, "add_generation_prompt", opens_turn));
  if (opens_turn && chat.continue_final_message())
    return InvalidField("add_generation_prompt", "it cannot be true with continue_final_message");
  chat.set_no_generation_prompt(!opens_turn && !chat.continue_final_message());
  RETURN_IF_ERROR(ReadInto(request, "schema_description", *chat.mutable_schema_description()));
  return ReadInto(request, "date", *chat.mutable_date());
}

std::vector<std::string_view> TableFieldNames() {
  std::vector<std::string_view> names;
  for (const auto fields : {SchemaOptionFields(), SettingFields()}) {
    for (const RequestField& field : fields) names.push_back(field.name);
  }
  return names;
}

absl::Status ReadSchemaOptions(const json::object& request, v1::Generation& out) {
  grammar::v1::Grammar options;
  RETURN_IF_ERROR(ReadFields(SchemaOptionFields(), request, options));
  const json::value* tools = Find(request, "tools");
  if (out.has_constraint() || (tools != nullptr && !ItemsOf(*tools).empty())) {
    if (options.ByteSizeLong() > 0) out.mutable_constraint()->MergeFrom(options);
    return absl::OkStatus();
  }
  for (const RequestField& field : SchemaOptionFields()) {
    const json::value* value = Find(request, field.name);
    if (value != nullptr && *value != false && field.name != "literal_schema") {
      return InvalidField(field.name, "there is no JSON Schema, and no tool");
    }
  }
  return absl::OkStatus();
}

absl::Status ReadSettings(const json::object& request, v1::Generation& out) {
  RETURN_IF_ERROR(ReadFields(SettingFields(), request, out));
  // An explicit false overrides the server's default too.
  if (Find(request, "forced_end") != nullptr && !out.forced_end()) out.set_no_forced_end(true);
  return absl::OkStatus();
}

}  // namespace lockstep::compute
