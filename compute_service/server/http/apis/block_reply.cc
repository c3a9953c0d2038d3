#include "compute_service/server/http/apis/block_reply.h"

#include <utility>

#include "compute_service/api/generator.h"

namespace lockstep::compute::http {

absl::Status CheckHasOneSample(const OpenAiRequest& request) {
  if (SampleCountOf(request.generations[0]) == 1) return absl::OkStatus();
  return InvalidField("n", "this API gives one output; use chat completions for more");
}

std::string BlockTranslation::WriteWhole(const Samples& samples) {
  v1::Sample sample = samples.at(0);
  // Many clients run whatever calls a reply has, so the calls of a truncated reply are left out.
  if (sample.summary().finish_reason() != v1::FINISH_REASON_STOP)
    sample.mutable_output()->clear_tool_calls();
  Take(sample);
  return whole_;
}

std::string BlockTranslation::WriteEvents(const Samples& parts) {
  for (const auto& [index, part] : parts) Take(part);
  return std::exchange(events_, "");
}

std::string BlockTranslation::WriteErrorEvents(const HttpError& error) {
  OnError(error);
  return std::exchange(events_, "");
}

void BlockTranslation::Emit(std::string_view type, json::object fields) {
  if (!is_streamed()) return;
  json::object event = {{"type", type}};
  for (json::key_value_pair& field : fields) event[field.key()] = std::move(field.value());
  events_ += fmt::format("event: {}\ndata: {}\n\n", type, WriteJson(event));
}

void BlockTranslation::Take(const v1::Sample& part) {
  using enum Block::Kind;
  if (!std::exchange(has_started_, true)) OnStart();
  OnPart(part.output());
  Add(kReasoning, part.output().reasoning());
  Add(kText, part.output().text());
  for (const v1::ToolCall& call : part.output().tool_calls()) {
    if (!call.name().empty()) Open(kCall, call.name());
    Add(kCall, call.arguments_json());
  }
  if (!part.has_summary()) return;
  const bool is_whole = part.summary().finish_reason() == v1::FINISH_REASON_STOP;
  // An empty answer is still an answer.
  if (!block_ || (is_whole && block_->kind == kReasoning)) Open(kText);
  block_->is_truncated = !is_whole;
  OnClose(*block_);
  whole_ = OnEnd(part.summary());
}

void BlockTranslation::Open(Block::Kind kind, const std::string& tool_name) {
  if (block_) OnClose(*block_);
  block_ = {.kind = kind, .index = block_ ? block_->index + 1 : 0, .tool_name = tool_name};
  OnOpen(*block_);
}

void BlockTranslation::Add(Block::Kind kind, std::string_view delta) {
  if (delta.empty()) return;
  if (!block_ || block_->kind != kind) Open(kind);
  block_->content += delta;
  OnDelta(*block_, delta);
}

}  // namespace lockstep::compute::http
