// The part of a reply that is not its answer: it sorts tokens into the two, and ends the thinking
// when its budget or the request's runs out. Not thread-safe.
//
// Without a constraint it only watches, until that budget is spent. Under one it also keeps the
// frame well-formed, and leaves at the answer's first token.

#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "compute_service/chat/framing.h"
#include "compute_service/engine/output_text.h"

namespace lockstep::compute {

class Reasoning {
 public:
  enum class Answer { kFree, kConstrained };

  // Without a frame, every token is the answer's.
  // The thinking closes when the model chooses one of `end_tokens`, which must outlive this.
  Reasoning(std::unique_ptr<ReplyFrame> frame, std::optional<int> max_token_count, Answer answer,
            std::span<const TokenId> end_tokens)
      : frame_(std::move(frame)),
        max_token_count_(max_token_count),
        answer_(answer),
        end_tokens_(end_tokens) {}

  // Whether the next token is free reasoning.
  bool is_thinking() const { return frame_ && frame_->is_thinking() && forced_.empty(); }

  // The fewest tokens before the answer can start.
  int LeadCount() const { return frame_ ? static_cast<int>(frame_->WayToAnswer().size()) : 0; }

  // The mask of the next token, given the one that the answer would have. The answer must start
  // within `room` tokens, which is at least LeadCount. Valid until the next call.
  const TokenMask* Narrow(const TokenMask* answer_mask, int room);

  // Whether the token that was chosen under Narrow's mask is an end token during the thinking. It
  // is then not to be taken: the next masks allow only the tokens that close the thinking.
  bool CloseOn(TokenId token);

  // Takes the token that was chosen under Narrow's mask, and returns what it adds to the answer.
  // Returns nothing if the token is not for the frame to read: it is then all the answer's.
  std::optional<std::string> Take(TokenId token);

  // The text that can be sent now, and all that is left once the reply has ended.
  std::string TakeSettled();
  std::string TakeRest();

  int token_count() const { return token_count_; }  // The frame's own tokens included.
  // Whether the thinking was ended for lack of room.
  bool was_cut_short() const { return was_cut_short_; }

 private:
  std::unique_ptr<ReplyFrame> frame_;
  const std::optional<int> max_token_count_;
  const Answer answer_;
  const std::span<const TokenId> end_tokens_;

  std::deque<TokenId> forced_;
  std::shared_ptr<const TokenMask> allowed_;  // The frame's part of the last mask.
  std::optional<TokenMask> mask_;
  OutputText text_{{}, OutputText::Cut::kAnywhere};
  int token_count_ = 0;
  int thought_count_ = 0;
  bool was_cut_short_ = false;
};

}  // namespace lockstep::compute
