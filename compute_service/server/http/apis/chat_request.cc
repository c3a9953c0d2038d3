#include "compute_service/server/http/apis/chat_request.h"

#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "compute_service/api/request_fields.h"
#include "compute_service/chat/reasoning_effort.h"

namespace lockstep::compute::http {
namespace {

// Rewrites `logprobs`, `top_logprobs` and `max_completion_tokens` as the field table's fields.
absl::Status RenameChatFields(json::object& request) {
  bool wants_logprobs = false;
  std::optional<int> top_count;
  RETURN_IF_ERROR(ReadInto(request, "logprobs", wants_logprobs));
  RETURN_IF_ERROR(Read<int>(request, "top_logprobs", [&](int n) { top_count = n; }));
  if (top_count.value_or(0) != 0 && !wants_logprobs)
    return InvalidField("top_logprobs", "it needs logprobs to be true");
  request["logprobs"] = wants_logprobs ? json::value(top_count.value_or(0)) : json::value();
  const json::value* older = Find(request, "max_tokens");
  if (const json::value* newer = Find(request, "max_completion_tokens");
      older && newer && *older != *newer) {
    return InvalidField("max_completion_tokens", "it differs from max_tokens; give one of them");
  }
  return Read<int64_t>(request, "max_completion_tokens",
                       [&](int64_t n) { request["max_tokens"] = n; });
}

absl::Status ReadChatPrompt(const json::object& request, v1::Generation& out) {
  if (Find(request, "messages") == nullptr)
    return InvalidField("messages", "this field is required");
  v1::Chat& chat = *out.mutable_prompt()->mutable_chat();
  RETURN_IF_ERROR(ReadConversation(request, chat));
  if (const json::value* format = Find(request, "response_format")) {
    if (const json::object* named = Member(*format, "json_schema").if_object()) {
      RETURN_IF_ERROR(AtField("response_format",
                              ReadInto(*named, "description", *chat.mutable_schema_description())));
    }
  }
  json::object variables;
  if (const json::value* given = Find(request, "chat_template_kwargs")) {
    if (!given->is_object()) return AtField("chat_template_kwargs", Expected("an object", *given));
    variables = given->get_object();
  }
  if (const json::value* effort = Find(request, "reasoning_effort")) {
    if (*effort == "none") {
      variables.emplace("enable_thinking", false);
      out.set_max_reasoning_tokens(0);
    } else if (IsReasoningEffort(*effort)) {
      variables["reasoning_effort"] = *effort;
    } else {
      return AtField("reasoning_effort",
                     Expected("none, minimal, low, medium, high, xhigh or max", *effort));
    }
  }
  if (!variables.empty()) chat.set_variables_json(WriteJson(variables));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<OpenAiRequest> ReadChatRequest(json::object body) {
  std::vector<std::string_view> names = {"max_completion_tokens", "top_logprobs",
                                         "chat_template_kwargs", "reasoning_effort"};
  names.insert(names.end(), ConversationFieldNames().begin(), ConversationFieldNames().end());
  // A chat gets only the tokens that its template writes, which is what this asks for.
  if (const json::value* adds = Find(body, "add_special_tokens"); adds != nullptr && *adds == false)
    body.erase("add_special_tokens");
  ASSIGN_OR_RETURN(OpenAiRequest request, StartOpenAiRequest(body, names));
  RETURN_IF_ERROR(RenameChatFields(body));
  ASSIGN_OR_RETURN(request.generations.emplace_back(), ReadOpenAiSettings(body));
  RETURN_IF_ERROR(ReadChatPrompt(body, request.generations.back()));
  return request;
}

json::value TakeField(json::object& body, std::string_view name) {
  json::value* field = body.if_contains(name);
  return field == nullptr ? json::value() : std::exchange(*field, nullptr);
}

absl::Status PutField(json::object& body, std::string_view name, json::value value) {
  if (value.is_null()) return absl::OkStatus();
  if (Find(body, name) != nullptr)
    return InvalidField(name, "the request sets this already, with a field of this API's own");
  body[name] = std::move(value);
  return absl::OkStatus();
}

void AppendBlock(std::string_view block, std::string& text) {
  if (!text.empty() && !block.empty() && !absl::ascii_isspace(text.back()) &&
      !absl::ascii_isspace(block[0]))
    text += '\n';
  text += block;
}

absl::StatusOr<std::string> TextOfBlocks(const json::value& content) {
  if (!content.is_array()) return ContentOf(content);
  std::string text;
  for (const json::value& block : content.get_array()) {
    ASSIGN_OR_RETURN(const std::string own, ContentOf(json::array(1, block)));
    AppendBlock(own, text);
  }
  return text;
}

absl::Status NameOrigin(const absl::Status& error, FieldOrigins origins) {
  for (const auto& [name, origin] : origins) {
    if (FieldOf(error) != name || !Message(error).starts_with(name)) continue;
    return WithField(
        origin.substr(0, origin.find('.')),
        WithMessage(error, fmt::format("{}{}", origin, Message(error).substr(name.size()))));
  }
  return error;
}

json::object FunctionTool(const json::value& name, const json::value& description,
                          const json::value& parameters, const json::value& strict) {
  json::object function = {{"name", name}};
  if (!description.is_null()) function["description"] = description;
  if (!parameters.is_null()) function["parameters"] = parameters;
  if (!strict.is_null()) function["strict"] = strict;
  return {{"type", "function"}, {"function", std::move(function)}};
}

json::object FunctionCall(const json::value& id, std::string_view name,
                          std::string_view arguments) {
  return {{"id", id},
          {"type", "function"},
          {"function", json::object{{"name", name}, {"arguments", arguments}}}};
}

}  // namespace lockstep::compute::http
