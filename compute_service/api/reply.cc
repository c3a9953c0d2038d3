#include "compute_service/api/reply.h"

namespace lockstep::compute {
namespace {

v1::FinishReason ToProto(FinishReason reason) {
  switch (reason) {
    case FinishReason::kStop:
      return v1::FINISH_REASON_STOP;
    case FinishReason::kLength:
      return v1::FINISH_REASON_LENGTH;
    case FinishReason::kForcedEnd:
      return v1::FINISH_REASON_FORCED_END;
  }
  return v1::FINISH_REASON_UNSPECIFIED;
}

void SetLogprobs(float logprob, std::span<const TokenLogprob> top, v1::StepLogprobs& step) {
  step.set_logprob(logprob);
  for (const TokenLogprob& best : top) {
    v1::TokenLogprob& entry = *step.add_top();
    entry.set_token_id(best.id);
    entry.set_logprob(best.logprob);
  }
}

}  // namespace

v1::Output OutputOf(const GeneratedToken& token) {
  v1::Output output;
  output.set_text(token.text);
  output.set_reasoning(token.reasoning);
  output.add_token_ids(token.id);
  output.set_reasoning_token_count(token.is_reasoning ? 1 : 0);
  if (token.logprob) SetLogprobs(*token.logprob, token.top_logprobs, *output.add_logprobs());
  return output;
}

void SetParts(const ToolCallParser::Parts& parts, v1::Output& output) {
  output.set_text(parts.text);
  for (const ToolCallParser::CallPart& part : parts.calls) {
    v1::ToolCall& call = *output.add_tool_calls();
    call.set_index(part.index);
    call.set_name(part.name);
    call.set_arguments_json(part.arguments);
  }
}

void Append(const v1::Output& part, v1::Output& whole) {
  whole.mutable_text()->append(part.text());
  whole.mutable_reasoning()->append(part.reasoning());
  whole.mutable_token_ids()->MergeFrom(part.token_ids());
  whole.mutable_logprobs()->MergeFrom(part.logprobs());
  whole.set_reasoning_token_count(whole.reasoning_token_count() + part.reasoning_token_count());
  auto& calls = *whole.mutable_tool_calls();
  for (const v1::ToolCall& call : part.tool_calls()) {
    if (calls.empty() || calls.rbegin()->index() != call.index()) {
      *calls.Add() = call;
    } else {
      calls.rbegin()->mutable_arguments_json()->append(call.arguments_json());
    }
  }
}

void AddSummary(const Summary& summary, v1::Summary& message) {
  message.set_finish_reason(ToProto(summary.finish_reason));
  message.set_digest(summary.digest);
  message.set_stop_string(summary.stop_string);
  message.set_max_tokens(summary.max_token_count);
  message.mutable_usage()->set_prompt_token_count(summary.prompt_token_count);
  message.mutable_usage()->set_generated_token_count(summary.generated_token_count);
  message.mutable_usage()->set_reasoning_token_count(summary.reasoning_token_count);
  message.mutable_usage()->set_forced_token_count(summary.forced_token_count);
  message.mutable_usage()->set_cached_token_count(summary.reused_token_count);
  for (const ScoredToken& token : summary.prompt_scores) {
    SetLogprobs(token.logprob, token.top_logprobs, *message.add_prompt_logprobs());
  }
  message.mutable_times()->set_queue_seconds(summary.queue_seconds);
  message.mutable_times()->set_prefill_seconds(summary.prefill_seconds);
  message.mutable_times()->set_decode_seconds(summary.decode_seconds);
  if (const Fallbacks& fallbacks = summary.fallbacks;
      fallbacks.margin_count + fallbacks.overflow_count > 0) {
    message.mutable_fallbacks()->set_margin_count(fallbacks.margin_count);
    message.mutable_fallbacks()->set_overflow_count(fallbacks.overflow_count);
    message.mutable_fallbacks()->set_seconds(fallbacks.seconds);
  }
}

}  // namespace lockstep::compute
