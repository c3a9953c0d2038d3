#include "compute_service/server/http/apis/messages_request.h"

#include <algorithm>
#include <utility>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "compute_service/server/http/apis/block_reply.h"
#include "compute_service/server/http/apis/chat_request.h"

namespace lockstep::compute::http {
namespace {

bool HasCacheControl(const json::value& value) {
  return !Member(value, "cache_control").is_null() ||
         std::ranges::any_of(ItemsOf(value), HasCacheControl) ||
         std::ranges::any_of(
             MembersOf(value), HasCacheControl,
             [](const auto& member) -> const json::value& { return member.value(); });
}

// One of Anthropic's messages, taken apart as a chat has it.
struct Turn {
  json::array results;  // Each is a message of its own.
  json::array calls;
  std::optional<std::string> text;
  std::string reasoning;
};

absl::Status ReadContentBlock(const json::value& block, const json::value& role, Turn& turn) {
  const json::value& type = Member(block, "type");
  if (type == "tool_result" && role == "user") {
    const json::value& content = Member(block, "content");
    ASSIGN_OR_RETURN(std::string text,
                     content.is_null() ? "" : At("content", TextOfBlocks(content)));
    // No chat template has a place for this flag.
    if (Member(block, "is_error") == true) text.insert(0, "Error: ");
    turn.results.emplace_back(json::object{
        {"role", "tool"}, {"tool_call_id", Member(block, "tool_use_id")}, {"content", text}});
  } else if (type == "tool_use" && role == "assistant") {
    const json::value& input = Member(block, "input");
    ASSIGN_OR_RETURN(const auto name, At("name", As<std::string>(Member(block, "name"))));
    if (!input.is_object()) return At("input", Expected("an object", input));
    turn.calls.emplace_back(FunctionCall(Member(block, "id"), name, WriteJson(input)));
  } else if (type == "thinking" && role == "assistant") {
    turn.reasoning += StringOf(Member(block, "thinking"));
  } else if (type != "redacted_thinking") {  // Only Anthropic can read that.
    ASSIGN_OR_RETURN(const std::string text, TextOfBlocks(json::array(1, block)));
    AppendBlock(text, turn.text ? *turn.text : turn.text.emplace());
  }
  return absl::OkStatus();
}

absl::Status ReadAnthropicMessage(const json::value& message, json::array& messages) {
  const json::value& role = Member(message, "role");
  const json::value& content = Member(message, "content");
  if (role != "user" && role != "assistant" && role != "system")
    return At("role", Expected("user, assistant or system", role));
  if (!content.is_string() && !content.is_array())
    return At("content", Expected("a string or a list of blocks", content));
  Turn turn;
  if (content.is_string()) turn.text = StringOf(content);
  for (size_t i = 0; const json::value& block : ItemsOf(content))
    RETURN_IF_ERROR(At(fmt::format("content[{}]", i++), ReadContentBlock(block, role, turn)));
  messages.insert(messages.end(), turn.results.begin(), turn.results.end());
  if (!turn.results.empty() && !turn.text) return absl::OkStatus();
  json::object own = {{"role", role}, {"content", turn.text.value_or("")}};
  if (!turn.reasoning.empty()) own["reasoning_content"] = turn.reasoning;
  if (!turn.calls.empty()) own["tool_calls"] = std::move(turn.calls);
  messages.emplace_back(std::move(own));
  return absl::OkStatus();
}

absl::Status ReadAnthropicMessages(json::object& body) {
  json::array messages;
  if (const json::value system = TakeField(body, "system"); !system.is_null()) {
    ASSIGN_OR_RETURN(const std::string text, AtField("system", TextOfBlocks(system)));
    if (!text.empty()) messages.emplace_back(json::object{{"role", "system"}, {"content", text}});
  }
  const json::value given = TakeField(body, "messages");
  if (ItemsOf(given).empty()) return AtField("messages", Expected("a list of messages", given));
  for (size_t i = 0; const json::value& message : ItemsOf(given))
    RETURN_IF_ERROR(At(fmt::format("messages[{}]", i++), ReadAnthropicMessage(message, messages)));
  // A last message from the assistant is the start of the reply.
  if (Member(messages.back(), "role") == "assistant") body.emplace("continue_final_message", true);
  body["messages"] = std::move(messages);
  return absl::OkStatus();
}

absl::Status ReadAnthropicTools(json::object& body) {
  const json::value given = TakeField(body, "tools");
  if (given.is_null()) return absl::OkStatus();
  if (!given.is_array()) return AtField("tools", Expected("a list", given));
  json::array& tools = body["tools"].emplace_array();
  for (const json::value& tool : ItemsOf(given)) {
    if (const json::value& type = Member(tool, "type"); !type.is_null() && type != "custom") {
      return InvalidArgument(
          "tools[{}]: Lockstep has no built-in tools, so it has no {}; turn that tool off, or "
          "offer it with an input_schema and run it in the client",
          tools.size(), Excerpt(WriteJson(type), 100));
    }
    if (const json::value& schema = Member(tool, "input_schema"); !schema.is_object())
      return At(fmt::format("tools[{}]: input_schema", tools.size()),
                Expected("a JSON Schema", schema));
    json::value description = Member(tool, "description");
    if (const json::value& examples = Member(tool, "input_examples"); !ItemsOf(examples).empty())
      description =
          fmt::format("{}\nExamples of its input: {}", StringOf(description), WriteJson(examples));
    tools.emplace_back(FunctionTool(Member(tool, "name"), description, Member(tool, "input_schema"),
                                    Member(tool, "strict")));
  }
  return absl::OkStatus();
}

absl::Status ReadAnthropicToolChoice(const json::value& choice, json::object& body) {
  if (choice.is_null()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckMembers(choice, {"type", "name", "disable_parallel_tool_use"}));
  const json::value& type = Member(choice, "type");
  if (type == "tool" && Member(choice, "name").is_string()) {
    body["tool_choice"] = {{"type", "function"}, {"function", {{"name", Member(choice, "name")}}}};
  } else if (type == "auto" || type == "none" || type == "any") {
    body["tool_choice"] = type == "any" ? "required" : type;
  } else {
    return Expected("the type auto, any or none, or tool with a name", choice);
  }
  if (Member(choice, "disable_parallel_tool_use") == true) body["parallel_tool_calls"] = false;
  return absl::OkStatus();
}

absl::Status ReadThinking(const json::value& thinking, json::object& body) {
  if (thinking.is_null()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckMembers(thinking, {"type", "budget_tokens", "display"}));
  const json::value& type = Member(thinking, "type");
  if (type == "disabled") {
    body["reasoning_effort"] = "none";
    return absl::OkStatus();
  }
  if (type != "enabled" && type != "adaptive" && type != "between_tools")
    return Expected("the type enabled, adaptive, between_tools or disabled", thinking);
  json::value& variables = body["chat_template_kwargs"];
  if (variables.is_null()) variables.emplace_object();
  if (variables.is_object()) variables.get_object().emplace("enable_thinking", true);
  return PutField(body, "max_reasoning_tokens", Member(thinking, "budget_tokens"));
}

absl::Status ReadOutputFormat(const json::value& format, json::object& body) {
  if (format.is_null()) return absl::OkStatus();
  RETURN_IF_ERROR(CheckMembers(format, {"type", "schema"}));
  if (Member(format, "type") != "json_schema" || !Member(format, "schema").is_object())
    return Expected("the type json_schema, with a schema", format);
  return PutField(body, "response_format", format);
}

absl::Status ReadOutputConfig(const json::value& config, json::object& body) {
  if (!config.is_null() && !config.is_object()) return Expected("an object", config);
  RETURN_IF_ERROR(CheckMembers(config, {"effort", "format"}));
  RETURN_IF_ERROR(PutField(body, "reasoning_effort", Member(config, "effort")));
  return At("format", ReadOutputFormat(Member(config, "format"), body));
}

// Claude Code sends an edit that keeps all the thinking, and so changes nothing.
absl::Status CheckContextEdits(const json::value& management) {
  for (const json::value& edit : ItemsOf(Member(management, "edits"))) {
    const json::value& keep = Member(edit, "keep");
    if (keep != "all" && Member(keep, "type") != "all")
      return InvalidArgument("Lockstep edits no context; shorten the messages in the client");
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<MessagesRequest> ReadMessagesRequest(json::object body) {
  MessagesRequest request = {.has_cache_control = HasCacheControl(body)};
  for (const char* hint : {"cache_control", "diagnostics", "inference_geo", "speed"})
    TakeField(body, hint);
  RETURN_IF_ERROR(
      AtField("context_management", CheckContextEdits(TakeField(body, "context_management"))));
  RETURN_IF_ERROR(ReadAnthropicMessages(body));
  RETURN_IF_ERROR(ReadAnthropicTools(body));
  RETURN_IF_ERROR(
      AtField("tool_choice", ReadAnthropicToolChoice(TakeField(body, "tool_choice"), body)));
  RETURN_IF_ERROR(
      AtField("output_config", ReadOutputConfig(TakeField(body, "output_config"), body)));
  RETURN_IF_ERROR(
      AtField("output_format", ReadOutputFormat(TakeField(body, "output_format"), body)));
  RETURN_IF_ERROR(AtField("thinking", ReadThinking(TakeField(body, "thinking"), body)));
  RETURN_IF_ERROR(PutField(body, "stop", TakeField(body, "stop_sequences")));
  absl::StatusOr<OpenAiRequest> chat = ReadChatRequest(std::move(body));
  RETURN_IF_ERROR(NameOrigin(chat.status(), {{"reasoning_effort", "output_config.effort"},
                                             {"max_reasoning_tokens", "thinking.budget_tokens"},
                                             {"stop", "stop_sequences"}}));
  request.chat = *std::move(chat);
  RETURN_IF_ERROR(CheckHasOneSample(request.chat));
  if (request.chat.generations[0].has_logprobs())
    return InvalidField("logprobs", "this API has none; use chat completions");
  return request;
}

}  // namespace lockstep::compute::http
