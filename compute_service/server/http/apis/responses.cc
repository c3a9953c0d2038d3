// OpenAI's POST /v1/responses.

#include <ctime>
#include <utility>

#include "compute_service/server/http/apis/block_reply.h"
#include "compute_service/server/http/apis/openai_reply.h"
#include "compute_service/server/http/apis/responses_request.h"

namespace lockstep::compute::http {
namespace {

class ResponsesTranslation final : public BlockTranslation {
 public:
  ResponsesTranslation(ResponsesRequest request, const RequestContext& context)
      : BlockTranslation(std::move(request.chat), context),
        echoed_fields_(std::move(request.echoed_fields)),
        namespaces_(std::move(request.namespaces)),
        custom_names_(CustomToolNames(generations()[0])) {}

 private:
  using Kind = Block::Kind;

  void OnStart() override {
    for (const char* type : {"created", "in_progress"})
      Send(type, {{"response", ResponseObject("in_progress")}});
  }

  void OnPart(const v1::Output& part) override {
    for (json::value& step : WriteTokenLogprobs(part, part.reasoning_token_count(),
                                                *context().model.engine().vocabulary())) {
      unsent_logprobs_.push_back(std::move(step));
    }
  }

  void OnOpen(const Block& block) override {
    custom_input_.reset();
    if (block.kind == Kind::kCall && custom_names_.contains(block.tool_name))
      custom_input_.emplace();
    input_.clear();
    logprobs_.clear();
    Send("output_item.added",
         {{"output_index", block.index}, {"item", Item(block, "in_progress")}});
    if (block.kind != Kind::kCall)
      SendAbout(block, "content_part.added", {{"part", ContentPart(block)}});
  }

  void OnDelta(const Block& block, std::string_view delta) override {
    json::object fields = {{"delta", delta}};
    if (custom_input_) {
      const std::string input = custom_input_->Take(delta);
      if (input.empty()) return;
      input_ += input;
      fields["delta"] = input;
    } else if (block.kind == Kind::kText) {
      logprobs_.insert(logprobs_.end(), unsent_logprobs_.begin(), unsent_logprobs_.end());
      fields["logprobs"] = std::exchange(unsent_logprobs_, {});
    }
    SendAbout(block, fmt::format("{}.delta", ContentName(block)), std::move(fields));
  }

  void OnClose(const Block& block) override {
    // Agents run a call as soon as it is done.
    if (block.kind == Kind::kCall && block.is_truncated) return;
    json::object fields;
    if (block.kind != Kind::kCall) {
      fields["text"] = block.content;
      if (block.kind == Kind::kText) fields["logprobs"] = logprobs_;
    } else if (custom_input_) {
      fields["input"] = input_;
    } else {
      fields = {{"arguments", block.content}, {"name", Item(block, "").at("name")}};
    }
    SendAbout(block, fmt::format("{}.done", ContentName(block)), std::move(fields));
    json::object item = Item(block, block.is_truncated ? "incomplete" : "completed");
    if (block.kind != Kind::kCall) {
      SendAbout(block, "content_part.done", {{"part", ContentPart(block)}});
      item.at("content").get_array().emplace_back(ContentPart(block));
    }
    Send("output_item.done", {{"output_index", block.index}, {"item", item}});
    output_.emplace_back(std::move(item));
  }

  std::string OnEnd(const v1::Summary& summary) override {
    const bool is_whole = summary.finish_reason() == v1::FINISH_REASON_STOP;
    const char* status = is_whole ? "completed" : "incomplete";
    json::object response = ResponseObject(status);
    if (is_whole) {
      response["completed_at"] = std::time(nullptr);
    } else {
      response["incomplete_details"] = json::object{{"reason", "max_output_tokens"}};
    }
    const v1::Usage& usage = summary.usage();
    response["usage"] = {
        {"input_tokens", usage.prompt_token_count()},
        {"input_tokens_details",
         json::object{{"cached_tokens", usage.cached_token_count()}, {"cache_write_tokens", 0}}},
        {"output_tokens", usage.generated_token_count()},
        {"output_tokens_details",
         json::object{{"reasoning_tokens", usage.reasoning_token_count()}}},
        {"total_tokens", usage.prompt_token_count() + usage.generated_token_count()}};
    AddOwnResults(summary, response);
    Send(status, {{"response", response}});
    return WriteJson(response);
  }

  void OnError(const HttpError& error) override {
    const char* code = error.status == 429 ? "rate_limit_exceeded" : "server_error";
    const json::object details = {{"code", code}, {"message", error.message}, {"param", nullptr}};
    json::object response = ResponseObject("failed");
    response["error"] = details;
    Send("failed", {{"response", std::move(response)}});
    // OpenAI's SDK raises an exception only for an event that has the member `error`.
    json::object event = details;
    event["error"] = details;
    event["sequence_number"] = event_count_++;
    Emit("error", std::move(event));
  }

  void Send(std::string_view type, json::object fields) {
    fields["sequence_number"] = event_count_++;
    Emit(fmt::format("response.{}", type), std::move(fields));
  }

  void SendAbout(const Block& block, std::string_view type, json::object fields) {
    fields["item_id"] = ItemId(block);
    fields["output_index"] = block.index;
    if (block.kind != Kind::kCall) fields["content_index"] = 0;
    Send(type, std::move(fields));
  }

  std::string_view ContentName(const Block& block) const {
    if (block.kind == Kind::kCall)
      return custom_input_ ? "custom_tool_call_input" : "function_call_arguments";
    return block.kind == Kind::kText ? "output_text" : "reasoning_text";
  }

  std::string ItemId(const Block& block) const {
    const char* prefix = block.kind == Kind::kReasoning ? "rs"
                         : block.kind == Kind::kText    ? "msg"
                         : custom_input_                ? "ctc"
                                                        : "fc";
    return fmt::format("{}_{}_{}", prefix, context().request_id, block.index);
  }

  json::object ContentPart(const Block& block) const {
    json::object part = {{"type", ContentName(block)}, {"text", block.content}};
    if (block.kind == Kind::kReasoning) return part;
    part["annotations"].emplace_array();
    part["logprobs"] = logprobs_;
    return part;
  }

  // The list of content parts is left empty.
  json::object Item(const Block& block, std::string_view status) const {
    json::object item = {{"id", ItemId(block)}, {"status", status}};
    if (block.kind != Kind::kCall) {
      item["type"] = block.kind == Kind::kText ? "message" : "reasoning";
      item["content"].emplace_array();
      if (block.kind == Kind::kText) item["role"] = "assistant";
      if (block.kind == Kind::kReasoning) item["summary"].emplace_array();
      return item;
    }
    item["type"] = custom_input_ ? "custom_tool_call" : "function_call";
    item["call_id"] = fmt::format("call_{}_{}", context().request_id, block.index);
    item["name"] = block.tool_name;
    if (const auto space = namespaces_.find(block.tool_name); space != namespaces_.end()) {
      item["namespace"] = space->second;
      item["name"] = block.tool_name.substr(space->second.size() + 1);
    }
    item[custom_input_ ? "input" : "arguments"] = custom_input_ ? input_ : block.content;
    return item;
  }

  json::object ResponseObject(std::string_view status) const {
    json::object response = {{"id", "resp_" + context().request_id},
                             {"object", "response"},
                             {"created_at", created_},
                             {"status", status},
                             {"model", context().model.name()},
                             {"system_fingerprint", context().model.fingerprint()},
                             {"output", output_},
                             {"error", nullptr},
                             {"incomplete_details", nullptr},
                             {"usage", nullptr},
                             {"store", false},
                             {"truncation", "disabled"}};
    response.insert(echoed_fields_.begin(), echoed_fields_.end());
    return response;
  }

  const json::object echoed_fields_;
  const std::map<std::string, std::string> namespaces_;
  const std::set<std::string> custom_names_;
  const int64_t created_ = std::time(nullptr);
  int event_count_ = 0;
  json::array output_;  // The items that are done.
  json::array unsent_logprobs_;

  // Of the open block.
  std::optional<CustomInput> custom_input_;
  std::string input_;
  json::array logprobs_;
};

absl::StatusOr<std::unique_ptr<Translation>> TranslateResponse(json::object body,
                                                               const RequestContext& context) {
  ASSIGN_OR_RETURN(ResponsesRequest request, ReadResponsesRequest(std::move(body)));
  return std::make_unique<ResponsesTranslation>(std::move(request), context);
}

}  // namespace

Endpoint ResponsesEndpoint() { return {"/v1/responses", TranslateResponse}; }

}  // namespace lockstep::compute::http
