#include "compute_service/server/http/apis/responses_request.h"

#include <utility>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "compute_service/server/http/apis/block_reply.h"
#include "compute_service/server/http/apis/chat_request.h"

namespace lockstep::compute::http {
namespace {

constexpr std::string_view kSendWholeInput =
    "Lockstep stores nothing; send the whole conversation in input, with store set to false";
constexpr std::pair<std::string_view, std::string_view> kStatefulFields[] = {
    {"previous_response_id", kSendWholeInput},
    {"conversation", kSendWholeInput},
    {"prompt", "Lockstep stores no prompts; send the text in instructions and input"},
    {"background", "Lockstep stores nothing to fetch later; wait for the reply, or stream it"}};

std::string QualifiedName(std::string_view space, const json::value& named) {
  return fmt::format("{}{}{}", space, space.empty() ? "" : ".", StringOf(Member(named, "name")));
}

std::string QualifiedName(const json::value& named) {
  return QualifiedName(StringOf(Member(named, "namespace")), named);
}

// The reasoning, text and calls of one reply are separate items, and one message of a chat. This
// returns the last message if `member` can still be added to it, and otherwise a new one.
json::object& AssistantTurnFor(std::string_view member, json::array& messages) {
  const json::value none;
  const json::value& last = messages.empty() ? none : messages.back();
  const auto has = [&](std::string_view name) { return !Member(last, name).is_null(); };
  const bool is_full = member == "content" ? has("content") && !has("tool_calls")
                                           : member == "reasoning_content" && has("content");
  if (Member(last, "role") != "assistant" || is_full)
    messages.emplace_back(json::object{{"role", "assistant"}});
  return messages.back().get_object();
}

void AppendToTurn(std::string_view member, std::string_view text, json::array& messages) {
  json::value& earlier = AssistantTurnFor(member, messages)[member];
  earlier = fmt::format("{}{}{}", StringOf(earlier), StringOf(earlier).empty() ? "" : "\n", text);
}

absl::Status ReadCallItem(const json::value& item, json::array& messages) {
  const bool is_custom = Member(item, "type") == "custom_tool_call";
  const std::string_view key = is_custom ? "input" : "arguments";
  RETURN_IF_ERROR(At("name", As<std::string>(Member(item, "name")).status()));
  ASSIGN_OR_RETURN(const std::string text, At(key, As<std::string>(Member(item, key))));
  json::value& calls = AssistantTurnFor("tool_calls", messages)["tool_calls"];
  if (calls.is_null()) calls.emplace_array();
  calls.get_array().emplace_back(FunctionCall(Member(item, "call_id"), QualifiedName(item),
                                              is_custom ? WriteJson({{"input", text}}) : text));
  return absl::OkStatus();
}

absl::Status ReadItem(const json::value& item, json::array& messages) {
  const auto text_of = [&](std::string_view key) -> absl::StatusOr<std::string> {
    return Member(item, key).is_null() ? "" : At(key, TextOfBlocks(Member(item, key)));
  };
  const json::value& type = Member(item, "type");
  const json::value& role = Member(item, "role");
  if (type == "message" || (type.is_null() && !role.is_null())) {
    ASSIGN_OR_RETURN(const std::string text, text_of("content"));
    if (role != "assistant") {
      if (!item.get_object().contains("content")) return InvalidArgument("the content is missing");
      messages.emplace_back(json::object{{"role", role}, {"content", text}});
    } else if (!text.empty() || messages.empty() || Member(messages.back(), "role") != role) {
      AppendToTurn("content", text, messages);
    }
  } else if (type == "function_call" || type == "custom_tool_call") {
    return ReadCallItem(item, messages);
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    ASSIGN_OR_RETURN(const std::string text, text_of("output"));
    messages.emplace_back(json::object{
        {"role", "tool"}, {"tool_call_id", Member(item, "call_id")}, {"content", text}});
  } else if (type == "reasoning") {
    ASSIGN_OR_RETURN(const std::string text,
                     text_of(ItemsOf(Member(item, "content")).empty() ? "summary" : "content"));
    if (!text.empty()) AppendToTurn("reasoning_content", text, messages);
  } else if (type == "item_reference" || (type.is_null() && !Member(item, "id").is_null())) {
    return InvalidArgument("item_reference: {}", kSendWholeInput);
  } else {
    return Expected("a message, reasoning, or the call or output of a function or custom tool",
                    type.is_null() ? item : type);
  }
  return absl::OkStatus();
}

absl::StatusOr<json::array> ReadInputItems(json::object& body) {
  json::array messages;
  RETURN_IF_ERROR(Read<std::string>(body, "instructions", [&](const std::string& text) {
    if (!text.empty()) messages.emplace_back(json::object{{"role", "system"}, {"content", text}});
  }));
  TakeField(body, "instructions");
  const json::value input = TakeField(body, "input");
  if (input.is_string()) {
    messages.emplace_back(json::object{{"role", "user"}, {"content", input}});
  } else if (!input.is_array() && (!input.is_null() || messages.empty())) {
    return AtField("input", Expected("a string or a list of items", input));
  }
  for (size_t i = 0; const json::value& item : ItemsOf(input)) {
    RETURN_IF_ERROR(
        WithField("input", At(fmt::format("input[{}]", i++), ReadItem(item, messages))));
  }
  if (messages.empty()) return InvalidField("input", "it has no message");
  return messages;
}

absl::Status HostedToolError(const json::value& type) {
  return InvalidArgument(
      "Lockstep hosts no tools, so it has no {}; turn that tool off, or offer it as a function or "
      "custom tool that the client runs",
      Excerpt(WriteJson(type), 100));
}

absl::StatusOr<json::object> ChatToolOf(const json::value& tool, const json::value& space) {
  const json::value name(QualifiedName(StringOf(Member(space, "name")), tool));
  json::value description = Member(tool, "description");
  if (const std::string_view shared = StringOf(Member(space, "description")); !shared.empty())
    description = fmt::format("{}\n{}", shared, StringOf(description));
  const json::value& type = Member(tool, "type");
  if (type == "function")
    return FunctionTool(name, description, Member(tool, "parameters"), Member(tool, "strict"));
  if (!type.is_string()) return Expected("a tool with a type", tool);
  if (type != "custom") {
    return HostedToolError(type);
  }
  json::value format = Member(tool, "format");
  if (Member(format, "type") == "grammar") format = {{"type", "grammar"}, {"grammar", format}};
  return json::object{
      {"type", "custom"},
      {"custom", {{"name", name}, {"description", description}, {"format", format}}}};
}

absl::Status ReadResponsesTools(json::object& body, ResponsesRequest& request) {
  const json::value given = TakeField(body, "tools");
  if (given.is_null()) return absl::OkStatus();
  if (!given.is_array()) return AtField("tools", Expected("a list", given));
  json::array& tools = body["tools"].emplace_array();
  const json::value none;
  for (size_t i = 0; const json::value& entry : ItemsOf(given)) {
    const std::string place = fmt::format("tools[{}]", i++);
    const bool is_namespace = Member(entry, "type") == "namespace";
    const std::string_view space = StringOf(Member(entry, "name"));
    for (const json::value& tool :
         is_namespace ? ItemsOf(Member(entry, "tools")) : std::span(&entry, 1)) {
      absl::StatusOr<json::object> own = ChatToolOf(tool, is_namespace ? entry : none);
      RETURN_IF_ERROR(WithField("tools", At(place, own.status())));
      tools.emplace_back(*std::move(own));
      if (is_namespace && !space.empty()) request.namespaces[QualifiedName(space, tool)] = space;
    }
  }
  return absl::OkStatus();
}

// What it does not know is left for the reader of chats to refuse.
json::value ChatToolChoiceOf(const json::value& choice) {
  const json::value& type = Member(choice, "type");
  if (type == "function" || type == "custom")
    return {{"type", "function"}, {"function", {{"name", QualifiedName(choice)}}}};
  if (type != "allowed_tools" || !Member(choice, "tools").is_array()) return choice;
  json::array tools;
  for (const json::value& tool : ItemsOf(Member(choice, "tools")))
    tools.push_back(ChatToolChoiceOf(tool));
  return {{"type", type}, {"allowed_tools", {{"mode", Member(choice, "mode")}, {"tools", tools}}}};
}

absl::Status ReadTextOptions(const json::value& text, json::object& body) {
  if (!text.is_null() && !text.is_object()) return Expected("an object", text);
  RETURN_IF_ERROR(CheckMembers(text, {"format", "verbosity"}));
  json::value format = Member(text, "format");
  if (Member(format, "type") == "json_schema") {
    format.get_object().erase("type");
    format = {{"type", "json_schema"}, {"json_schema", format}};
  }
  return PutField(body, "response_format", std::move(format));
}

absl::Status ReadReasoningOptions(const json::value& reasoning, json::object& body) {
  if (!reasoning.is_null() && !reasoning.is_object()) return Expected("an object", reasoning);
  RETURN_IF_ERROR(
      CheckMembers(reasoning, {"effort", "summary", "generate_summary", "context", "mode"}));
  return PutField(body, "reasoning_effort", Member(reasoning, "effort"));
}

json::object EchoedFields(const json::object& body) {
  json::object fields = {{"instructions", nullptr},
                         {"max_output_tokens", nullptr},
                         {"metadata", json::object()},
                         {"parallel_tool_calls", true},
                         {"reasoning", nullptr},
                         {"temperature", nullptr},
                         {"text", {{"format", {{"type", "text"}}}}},
                         {"tool_choice", "auto"},
                         {"tools", json::array()},
                         {"top_p", nullptr}};
  for (json::key_value_pair& field : fields) {
    if (const json::value* given = Find(body, field.key())) field.value() = *given;
  }
  return fields;
}

}  // namespace

absl::StatusOr<ResponsesRequest> ReadResponsesRequest(json::object body) {
  for (const auto& [name, advice] : kStatefulFields) {
    if (const json::value value = TakeField(body, name); !value.is_null() && value != false)
      return InvalidField(name, "{}", advice);
  }
  if (Find(body, "messages") != nullptr) return InvalidField("messages", "this API calls it input");
  ResponsesRequest request = {.echoed_fields = EchoedFields(body)};
  // `max_tool_calls` counts only hosted tools, and an input that is too long is always refused.
  for (const char* hint : {"client_metadata", "max_tool_calls", "storage_routing", "truncation"})
    TakeField(body, hint);
  ASSIGN_OR_RETURN(json::array messages, ReadInputItems(body));
  body["messages"] = std::move(messages);
  RETURN_IF_ERROR(ReadResponsesTools(body, request));
  json::value choice = ChatToolChoiceOf(TakeField(body, "tool_choice"));
  if (const json::value& type = Member(choice, "type");
      type.is_string() && type != "function" && type != "allowed_tools")
    return AtField("tool_choice", HostedToolError(type));
  body["tool_choice"] = std::move(choice);
  RETURN_IF_ERROR(AtField("text", ReadTextOptions(TakeField(body, "text"), body)));
  RETURN_IF_ERROR(AtField("reasoning", ReadReasoningOptions(TakeField(body, "reasoning"), body)));
  int64_t budget = 1;
  RETURN_IF_ERROR(ReadInto(body, "max_output_tokens", budget));
  if (budget < 1) return InvalidField("max_output_tokens", "it must be 1 or more");
  RETURN_IF_ERROR(PutField(body, "max_tokens", TakeField(body, "max_output_tokens")));
  std::vector<std::string> included;
  RETURN_IF_ERROR(ReadInto(body, "include", included));
  TakeField(body, "include");
  if (std::ranges::count(included, "message.output_text.logprobs") > 0 ||
      Find(body, "top_logprobs") != nullptr)
    body["logprobs"] = true;
  absl::StatusOr<OpenAiRequest> chat = ReadChatRequest(std::move(body));
  RETURN_IF_ERROR(NameOrigin(chat.status(), {{"response_format", "text.format"},
                                             {"reasoning_effort", "reasoning.effort"}}));
  request.chat = *std::move(chat);
  RETURN_IF_ERROR(CheckHasOneSample(request.chat));
  return request;
}

}  // namespace lockstep::compute::http
