#include "compute_service/engine/sequence_output.h"

#include <utility>

namespace lockstep::compute {

SequenceOutput::SequenceOutput(const Request& request, std::shared_ptr<Listener> listener)
    : listener_(std::move(listener)),
      sends_logprobs_(request.sampling.top_logprob_count.has_value()),
      strips_space_(request.strips_leading_space),
      text_(request.stop_strings, request.masks ? OutputText::StopRule::kWhereComplete
                                                : OutputText::StopRule::kAnywhere) {}

bool SequenceOutput::Start() {
  if (start_time_) return false;
  first_token_time_ = last_token_time_ = start_time_.emplace(Clock::now());
  return true;
}

void SequenceOutput::NoteToken(bool is_first) {
  last_token_time_ = Clock::now();
  if (is_first) first_token_time_ = last_token_time_;
}

bool SequenceOutput::Append(Piece piece) {
  std::string_view bytes = piece.bytes;
  if (piece.is_under_constraint || !bytes.empty()) {
    bytes = Stripped(bytes);
    strips_space_ = false;
  }
  if (!piece.may_stop) text_.AppendWithoutStop(std::exchange(bytes, ""));
  if (!bytes.empty()) return text_.Append(bytes);
  // The tool call parser must receive the text that precedes a grammar's control token no later
  // than that token, so stop holding the text back.
  if (piece.is_under_constraint) text_.AppendWithoutStop("");
  return false;
}

void SequenceOutput::Send(const Choice& choice, std::string reasoning, int reasoning_token_count) {
  GeneratedToken token = {.id = choice.token,
                          .text = is_finished() ? text_.TakeRest() : text_.TakeSettled(),
                          .reasoning = std::move(reasoning),
                          .is_reasoning = reasoning_token_count > reasoning_token_count_};
  reasoning_token_count_ = reasoning_token_count;
  if (sends_logprobs_) {
    token.logprob = choice.logprob;
    token.top_logprobs.assign(choice.top.begin(), choice.top.begin() + choice.top_count);
  }
  listener_->OnToken(std::move(token));
}

void SequenceOutput::Finish(Summary summary) {
  summary.digest = digest_.Text();
  summary.queue_seconds = SecondsOf(*start_time_ - arrival_time_);
  summary.prefill_seconds = SecondsOf(first_token_time_ - *start_time_);
  summary.decode_seconds = SecondsOf(last_token_time_ - first_token_time_);
  summary.stop_string = text_.stop_string();
  summary.fallbacks = fallbacks_;
  outcome_ = std::move(summary);
}

void SequenceOutput::Fail(absl::Status error) {
  if (!is_finished()) outcome_ = std::move(error);
}

}  // namespace lockstep::compute
