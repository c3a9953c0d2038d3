// OpenAI's POST /v1/chat/completions.

#include <utility>

#include "compute_service/server/http/apis/chat_request.h"
#include "compute_service/server/http/apis/openai_reply.h"

namespace lockstep::compute::http {
namespace {

class ChatCompletion final : public OpenAiTranslation {
 public:
  ChatCompletion(OpenAiRequest request, const RequestContext& context)
      : OpenAiTranslation(std::move(request), context,
                          {"chatcmpl-", "chat.completion", "chat.completion.chunk"}),
        custom_names_(CustomToolNames(generations()[0])) {}

 private:
  void AddContent(const v1::Sample& part, ChoiceState& state, json::object& choice) const override {
    const v1::Output& output = part.output();
    json::object message;
    if (!state.has_begun) message["role"] = "assistant";
    json::array calls;
    // Many clients run whatever calls a message has, so the calls of a truncated reply are left
    // out.
    if (is_streamed() || part.summary().finish_reason() == v1::FINISH_REASON_STOP) {
      for (const v1::ToolCall& call : output.tool_calls())
        calls.emplace_back(WriteCall(call, state));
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
    return json::object{{"content", WriteTokenLogprobs(part.output(), 0, vocabulary())},
                        {"refusal", nullptr}};
  }

  json::object WriteCall(const v1::ToolCall& call, ChoiceState& state) const {
    json::object entry;
    json::object details;
    if (is_streamed()) entry["index"] = call.index();
    if (!call.name().empty()) {
      state.has_calls = true;
      state.custom_input.reset();
      if (custom_names_.contains(call.name())) state.custom_input.emplace();
      entry["id"] = fmt::format("call_{}_{}_{}", request_id(), state.index, call.index());
      entry["type"] = state.custom_input ? "custom" : "function";
      details["name"] = call.name();
    }
    if (state.custom_input) {
      details["input"] = state.custom_input->Take(call.arguments_json());
    } else {
      details["arguments"] = call.arguments_json();
    }
    entry[state.custom_input ? "custom" : "function"] = std::move(details);
    return entry;
  }

  const std::set<std::string> custom_names_;
};

absl::StatusOr<std::unique_ptr<Translation>> TranslateChatCompletion(
    json::object body, const RequestContext& context) {
  ASSIGN_OR_RETURN(OpenAiRequest request, ReadChatRequest(std::move(body)));
  return std::make_unique<ChatCompletion>(std::move(request), context);
}

}  // namespace

Endpoint ChatCompletionsEndpoint() { return {"/v1/chat/completions", TranslateChatCompletion}; }

}  // namespace lockstep::compute::http
