// What OpenAI's Responses and Anthropic's Messages have in common: the reply is a list of blocks of
// reasoning, text and tool calls, and a stream opens, fills and closes one block at a time. A whole
// reply takes the same steps, and writes only the result.

#pragma once

#include <optional>
#include <string>

#include "compute_service/server/http/apis/openai_request.h"
#include "compute_service/server/http/endpoint.h"

namespace lockstep::compute::http {

// These APIs have no place for a second sample.
absl::Status CheckHasOneSample(const OpenAiRequest& request);

class BlockTranslation : public Translation {
 public:
  const std::vector<v1::Generation>& generations() const final { return request_.generations; }
  bool is_streamed() const final { return request_.is_streamed; }

  std::string WriteWhole(const Samples& samples) final;
  std::string WriteEvents(const Samples& parts) final;
  std::string WriteLastEvents() final { return ""; }
  std::string WriteErrorEvents(const HttpError& error) final;

 protected:
  struct Block {
    enum class Kind { kReasoning, kText, kCall };

    Kind kind;
    int index = 0;
    std::string tool_name;
    std::string content;        // For a call, its arguments.
    bool is_truncated = false;  // The budget ran out in it.
  };

  BlockTranslation(OpenAiRequest request, const RequestContext& context)
      : request_(std::move(request)), context_(context) {}

  virtual void OnStart() = 0;
  // Comes before the calls below for the same part.
  virtual void OnPart(const v1::Output& /*part*/) {}
  virtual void OnOpen(const Block& block) = 0;
  virtual void OnDelta(const Block& block, std::string_view delta) = 0;
  virtual void OnClose(const Block& block) = 0;
  // Returns the body of the whole reply.
  virtual std::string OnEnd(const v1::Summary& summary) = 0;
  virtual void OnError(const HttpError& error) = 0;

  // Adds an event, whose data are `fields` and its type.
  void Emit(std::string_view type, json::object fields);

  const RequestContext& context() const { return context_; }

 private:
  void Take(const v1::Sample& part);
  void Open(Block::Kind kind, const std::string& tool_name = "");
  void Add(Block::Kind kind, std::string_view delta);

  const OpenAiRequest request_;
  const RequestContext context_;
  bool has_started_ = false;
  std::optional<Block> block_;  // The open one.
  std::string events_;
  std::string whole_;
};

}  // namespace lockstep::compute::http
