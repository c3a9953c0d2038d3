// Anthropic's POST /v1/messages.

#include <fmt/ranges.h>

#include <utility>
#include <vector>

#include "compute_service/server/http/apis/block_reply.h"
#include "compute_service/server/http/apis/messages_request.h"
#include "compute_service/server/http/apis/openai_reply.h"

namespace lockstep::compute::http {
namespace {

class MessagesTranslation final : public BlockTranslation {
 public:
  MessagesTranslation(MessagesRequest request, const RequestContext& context)
      : BlockTranslation(std::move(request.chat), context),
        reports_cache_(request.has_cache_control) {}

 private:
  using Kind = Block::Kind;

  void OnStart() override {
    json::object message = MessageObject();
    message["usage"] = {{"input_tokens", prompt_token_count()}, {"output_tokens", 0}};
    Emit("message_start", {{"message", std::move(message)}});
  }

  void OnOpen(const Block& block) override {
    Emit("content_block_start", {{"index", block.index}, {"content_block", ContentBlock(block)}});
  }

  void OnDelta(const Block& block, std::string_view delta) override {
    if (block.kind == Kind::kReasoning) SendDelta(block, "thinking_delta", "thinking", delta);
    if (block.kind == Kind::kText) SendDelta(block, "text_delta", "text", delta);
    if (block.kind == Kind::kCall) SendDelta(block, "input_json_delta", "partial_json", delta);
  }

  void OnClose(const Block& block) override {
    json::object whole = ContentBlock(block);
    // Clients send thinking back only if it has a signature. Lockstep does not check it.
    if (block.kind == Kind::kReasoning) {
      whole["signature"] = context().request_id;
      SendDelta(block, "signature_delta", "signature", context().request_id);
    }
    has_calls_ |= block.kind == Kind::kCall;
    std::string& text = content_.emplace_back(WriteJson(whole));
    // The model's own text goes in place of the empty input, since parsing could round its numbers.
    if (block.kind == Kind::kCall) text.replace(text.rfind("{}"), 2, block.content);
    Emit("content_block_stop", {{"index", block.index}});
  }

  std::string OnEnd(const v1::Summary& summary) override {
    json::object ending = {{"stop_reason", StopReason(summary)}, {"stop_sequence", nullptr}};
    if (ending["stop_reason"] == "stop_sequence") ending["stop_sequence"] = summary.stop_string();
    // As in Anthropic's API, `input_tokens` leaves out what was read from the cache, and a request
    // without `cache_control` is told of no cache.
    const int cached_count = reports_cache_ ? summary.usage().cached_token_count() : 0;
    json::object results;
    results["usage"] = {{"input_tokens", summary.usage().prompt_token_count() - cached_count},
                        {"cache_read_input_tokens", cached_count},
                        {"cache_creation_input_tokens", 0},
                        {"output_tokens", summary.usage().generated_token_count()}};
    AddOwnResults(summary, results);

    json::object message = MessageObject();
    for (const json::object* fields : {&ending, &results}) {
      for (const json::key_value_pair& field : *fields) message[field.key()] = field.value();
    }
    results["delta"] = std::move(ending);
    Emit("message_delta", std::move(results));
    Emit("message_stop", {});
    message.erase("content");
    return fmt::format(R"({{"content":[{}],{})", fmt::join(content_, ","),
                       WriteJson(message).substr(1));
  }

  void OnError(const HttpError& error) override {
    Emit("error", ParseJson(WriteAnthropicError(error))->as_object());
  }

  void SendDelta(const Block& block, std::string_view type, std::string_view key,
                 std::string_view text) {
    Emit("content_block_delta",
         {{"index", block.index}, {"delta", json::object{{"type", type}, {key, text}}}});
  }

  const char* StopReason(const v1::Summary& summary) const {
    if (summary.finish_reason() == v1::FINISH_REASON_STOP)
      return has_calls_ ? "tool_use" : summary.stop_string().empty() ? "end_turn" : "stop_sequence";
    return summary.max_tokens() < generations()[0].max_tokens() ? "model_context_window_exceeded"
                                                                : "max_tokens";
  }

  json::object ContentBlock(const Block& block) const {
    if (block.kind == Kind::kText) return {{"type", "text"}, {"text", block.content}};
    if (block.kind == Kind::kReasoning)
      return {{"type", "thinking"}, {"thinking", block.content}, {"signature", ""}};
    return {{"type", "tool_use"},
            {"id", fmt::format("toolu_{}_{}", context().request_id, block.index)},
            {"name", block.tool_name},
            {"input", json::object()}};
  }

  json::object MessageObject() const {
    return {{"id", "msg_" + context().request_id},
            {"type", "message"},
            {"role", "assistant"},
            {"model", context().model.name()},
            {"system_fingerprint", context().model.fingerprint()},
            {"content", json::array()},
            {"stop_reason", nullptr},
            {"stop_sequence", nullptr}};
  }

  const bool reports_cache_;
  bool has_calls_ = false;
  std::vector<std::string> content_;  // The JSON of the blocks that are closed.
};

absl::StatusOr<std::unique_ptr<Translation>> TranslateMessage(json::object body,
                                                              const RequestContext& context) {
  if (Find(body, "max_tokens") == nullptr)
    return InvalidField("max_tokens", "this field is required");
  ASSIGN_OR_RETURN(MessagesRequest request, ReadMessagesRequest(std::move(body)));
  return std::make_unique<MessagesTranslation>(std::move(request), context);
}

}  // namespace

Endpoint MessagesEndpoint() {
  return {
      .path = "/v1/messages", .translate = TranslateMessage, .write_error = WriteAnthropicError};
}

}  // namespace lockstep::compute::http
