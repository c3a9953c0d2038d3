// OpenAI's POST /v1/chat/completions.

#include <vector>

#include "common/base/json_access.h"
#include "common/base/json_fields.h"
#include "common/base/utf8.h"
#include "compute_service/api/request_fields.h"
#include "compute_service/chat/reasoning_effort.h"
#include "compute_service/server/http/apis/openai_reply.h"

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
  return Read<int>(request, "max_completion_tokens", [&](int n) { request["max_tokens"] = n; });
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

json::object TokenEntry(std::string_view bytes, float logprob) {
  json::array numbers;
  for (const unsigned char byte : bytes) numbers.emplace_back(byte);
  return {{"token", ReplaceInvalidUtf8(bytes)},
          {"logprob", FiniteLogprob(logprob)},
          {"bytes", std::move(numbers)}};
}

class ChatCompletion final : public OpenAiTranslation {
 public:
  ChatCompletion(OpenAiRequest request, const RequestContext& context)
      : OpenAiTranslation(std::move(request), context,
                          {"chatcmpl-", "chat.completion", "chat.completion.chunk"}) {}

 private:
  void AddContent(const v1::Sample& part, ChoiceState& state, json::object& choice) const override {
    const v1::Output& output = part.output();
    json::object message;
    if (!state.has_begun) message["role"] = "assistant";
    json::array calls;
    // Many clients run whatever calls a message has, so the calls of a truncated reply are left
    // out.
    if (is_streamed() || part.summary().finish_reason() == v1::FINISH_REASON_STOP) {
      for (const v1::ToolCall& call : output.tool_calls()) {
        json::object& entry = calls.emplace_back(json::object()).get_object();
        json::object function;
        if (is_streamed()) entry["index"] = call.index();
        if (!call.name().empty()) {
          entry["id"] = fmt::format("call_{}_{}_{}", request_id(), state.index, call.index());
          entry["type"] = "function";
          function["name"] = call.name();
        }
        function["arguments"] = call.arguments_json();
        entry["function"] = std::move(function);
        state.has_calls = true;
      }
    }
    if (!state.has_begun || !output.text().empty()) {
      message["content"] =
          output.text().empty() && state.has_calls ? json::value() : json::value(output.text());
    }
    if (!output.reasoning().empty()) {
      message["reasoning"] = output.reasoning();
      message["reasoning_content"] = output.reasoning();
    }
    if (!calls.empty()) message["tool_calls"] = std::move(calls);
    choice[is_streamed() ? "delta" : "message"] = std::move(message);
  }

  json::value WriteLogprobs(const v1::Sample& part, ChoiceState& /*state*/) const override {
    const v1::Output& output = part.output();
    json::array steps;
    for (int i = 0; i < output.logprobs_size(); ++i) {
      if (vocabulary().kind(output.token_ids(i)) == TokenKind::kEnd) continue;
      json::object step = TokenEntry(BytesOf(output.token_ids(i)), output.logprobs(i).logprob());
      json::array& top = step["top_logprobs"].emplace_array();
      for (const v1::TokenLogprob& best : output.logprobs(i).top()) {
        top.emplace_back(TokenEntry(BytesOf(best.token_id()), best.logprob()));
      }
      steps.emplace_back(std::move(step));
    }
    return json::object{{"content", std::move(steps)}, {"refusal", nullptr}};
  }
};

absl::StatusOr<std::unique_ptr<Translation>> TranslateChatCompletion(
    json::object body, const RequestContext& context) {
  std::vector<std::string_view> names = {"max_completion_tokens", "top_logprobs",
                                         "chat_template_kwargs", "reasoning_effort"};
  names.insert(names.end(), ConversationFieldNames().begin(), ConversationFieldNames().end());
  ASSIGN_OR_RETURN(OpenAiRequest request, StartOpenAiRequest(body, names));
  RETURN_IF_ERROR(RenameChatFields(body));
  ASSIGN_OR_RETURN(request.generations.emplace_back(), ReadOpenAiSettings(body));
  RETURN_IF_ERROR(ReadChatPrompt(body, request.generations.back()));
  return std::make_unique<ChatCompletion>(std::move(request), context);
}

}  // namespace

Endpoint ChatCompletionsEndpoint() { return {"/v1/chat/completions", TranslateChatCompletion}; }

}  // namespace lockstep::compute::http
