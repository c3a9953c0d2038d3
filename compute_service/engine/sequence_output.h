// What one sequence has produced: its text, its digest, its times and how it ended. It passes them
// to the request's listener. Not thread-safe.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/clock.h"
#include "compute_service/engine/output_text.h"
#include "compute_service/engine/request.h"
#include "compute_service/numerics/digest.h"

namespace lockstep::compute {

class SequenceOutput {
 public:
  SequenceOutput(const Request& request, std::shared_ptr<Listener> listener);

  // Notes the end of the first wait in the queue. Returns false on later calls.
  bool Start();
  // Notes the time at which a token was sampled.
  void NoteToken(bool is_first);

  // Call it with each state of the constraint, before the token that led there is appended.
  void NoteCompleteSizes(const MaskState& state) {
    text_.NoteCompleteSizes(state.complete_sizes_bytes);
  }
  // Whether a stop string would end the text with these bytes, which lead to `state`.
  bool WouldStop(const MaskState& state, std::string_view bytes) const {
    return text_.WouldStop(state.complete_sizes_bytes, Stripped(bytes));
  }

  void AddToDigest(const Choice& choice) { digest_.Add(choice.token, choice.logit); }
  struct Piece {
    std::string_view bytes;    // What a token adds to the answer.
    bool is_under_constraint;  // The constraint has taken this token, or an earlier one.
    bool may_stop;             // The output has reached `min_tokens`.
  };
  // Returns true if a stop string has ended the text.
  bool Append(Piece piece);
  // Streams the token, with the text that has become safe to send. The count is that of the whole
  // reply so far.
  void Send(const Choice& choice, std::string reasoning, int reasoning_token_count);

  Fallbacks& fallbacks() { return fallbacks_; }

  bool is_finished() const { return outcome_.has_value(); }
  bool has_succeeded() const { return is_finished() && outcome_->ok(); }
  // Completes the summary with the digest, the times and the fallbacks.
  void Finish(Summary summary);
  // Does nothing once the sequence has finished.
  void Fail(absl::Status error);
  // Tells the listener how it finished.
  void Report() { listener_->OnFinish(*outcome_); }

 private:
  // The bytes without the space that is to be stripped from the start of the answer.
  std::string_view Stripped(std::string_view bytes) const {
    return bytes.substr(strips_space_ && bytes.starts_with(' ') ? 1 : 0);
  }

  const std::shared_ptr<Listener> listener_;
  const bool sends_logprobs_;
  bool strips_space_;
  int reasoning_token_count_ = 0;
  OutputText text_;
  Digest digest_;
  Fallbacks fallbacks_;
  std::optional<absl::StatusOr<Summary>> outcome_;

  const Clock::time_point arrival_time_ = Clock::now();
  std::optional<Clock::time_point> start_time_;
  Clock::time_point first_token_time_;
  Clock::time_point last_token_time_;
};

}  // namespace lockstep::compute
