// Tracks the reasoning part of a reply. It uses a reasoning parser to separate reasoning tokens
// from answer tokens, and forces the thinking to close when the reasoning budget or the request's
// budget runs out. Not thread-safe.
//
// Without a constraint, it only observes the tokens until the reasoning budget is spent. Under a
// constraint, it also masks tokens so that the reasoning markers stay well-formed, and it stops
// parsing at the answer's first token.

#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <span>
#include <string>

#include "compute_service/chat/reasoning_parser.h"
#include "compute_service/engine/output_text.h"

namespace lockstep::compute {

class Reasoning {
 public:
  enum class Answer { kFree, kConstrained };

  // Without a parser, every token belongs to the answer. The thinking is closed when the model
  // samples one of `end_tokens`, which must outlive this object.
  Reasoning(std::unique_ptr<ReasoningParser> parser, std::optional<int> max_token_count,
            Answer answer, std::span<const TokenId> end_tokens)
      : parser_(std::move(parser)),
        max_token_count_(max_token_count),
        answer_(answer),
        end_tokens_(end_tokens) {}

  // Whether the next token is free reasoning.
  bool is_thinking() const { return parser_ && parser_->is_thinking() && forced_.empty(); }

  // The fewest tokens that must be generated before the answer can start.
  int MinTokensBeforeAnswer() const {
    return parser_ ? static_cast<int>(parser_->TokensToAnswer().size()) : 0;
  }

  // Returns the mask for the next token, given the mask that would apply to the answer. The answer
  // must start within `room` tokens, and `room` is at least MinTokensBeforeAnswer(). Valid until
  // the next call.
  const TokenMask* Narrow(const TokenMask* answer_mask, int room);

  // Returns true if `token`, sampled under Narrow's mask, is an end token during the thinking. The
  // caller must then discard it, and the next masks allow only the tokens that close the thinking.
  bool CloseOn(TokenId token);

  // Consumes the token that was sampled under Narrow's mask, and returns the text that it adds to
  // the answer. Returns nothing if the reasoning parser does not handle the token, which then
  // belongs entirely to the answer.
  std::optional<std::string> Take(TokenId token);

  // TakeSettled returns the reasoning text that is safe to stream now. TakeRest returns all that is
  // left once the reply has ended.
  std::string TakeSettled();
  std::string TakeRest();

  int token_count() const { return token_count_; }  // Includes markers such as <think>.
  // Whether the thinking was closed because the request's budget was running out.
  bool was_cut_short() const { return was_cut_short_; }

 private:
  std::unique_ptr<ReasoningParser> parser_;
  const std::optional<int> max_token_count_;
  const Answer answer_;
  const std::span<const TokenId> end_tokens_;

  std::deque<TokenId> forced_;
  std::shared_ptr<const TokenMask> allowed_;  // The reasoning parser's part of the last mask.
  std::optional<TokenMask> mask_;
  OutputText text_{{}, OutputText::StopRule::kAnywhere};
  int token_count_ = 0;
  int thought_count_ = 0;
  bool was_cut_short_ = false;
};

}  // namespace lockstep::compute
