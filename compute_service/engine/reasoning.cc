#include "compute_service/engine/reasoning.h"

namespace lockstep::compute {

const TokenMask* Reasoning::Narrow(const TokenMask* answer_mask, int room) {
  if (parser_ == nullptr) return answer_mask;
  const bool is_spent = max_token_count_ && thought_count_ >= *max_token_count_;
  if (forced_.empty() && parser_->is_thinking()) {
    const std::vector<TokenId> tokens = parser_->TokensToAnswer();
    if (is_spent || room <= std::ssize(tokens)) {
      forced_.assign(tokens.begin(), tokens.end());
      was_cut_short_ = !is_spent;
    }
  }
  if (!forced_.empty()) {
    mask_.emplace(answer_mask->token_count()).Allow(forced_.front());
    return &*mask_;
  }
  if (answer_ == Answer::kFree) return answer_mask;
  // If the reasoning budget is spent, do not let the model open a thinking block. It would be
  // closed at once, and its markers would use up the answer's budget.
  allowed_ =
      parser_->Allowed(is_spent ? std::min(room, std::max(1, MinTokensBeforeAnswer())) : room);
  if (parser_->is_thinking()) {
    mask_ = *allowed_;
    for (const TokenId end : end_tokens_) mask_->Allow(end);
    return &*mask_;
  }
  if (MinTokensBeforeAnswer() > 0) return allowed_.get();
  mask_ = *answer_mask;
  allowed_->ForEachAllowed([&](TokenId token) { mask_->Allow(token); });
  return &*mask_;
}

bool Reasoning::CloseOn(TokenId token) {
  if (!is_thinking() || std::ranges::count(end_tokens_, token) == 0) return false;
  const std::vector<TokenId> tokens = parser_->TokensToAnswer();
  forced_.assign(tokens.begin(), tokens.end());
  return true;
}

std::optional<std::string> Reasoning::Take(TokenId token) {
  if (parser_ == nullptr) return std::nullopt;
  if (!forced_.empty()) {
    forced_.pop_front();
  } else if (answer_ == Answer::kConstrained && !allowed_->Allows(token)) {
    parser_ = nullptr;
    return std::nullopt;
  }
  if (parser_->is_thinking()) ++thought_count_;
  ReasoningParser::Piece piece = parser_->Read(token);
  if (!piece.is_answer) ++token_count_;
  text_.Append(piece.reasoning);
  return std::move(piece.answer);
}

std::string Reasoning::TakeSettled() {
  return parser_ && parser_->is_thinking() ? text_.TakeSettled() : text_.TakeRest();
}

std::string Reasoning::TakeRest() {
  if (parser_) text_.Append(parser_->held());
  return text_.TakeRest();
}

}  // namespace lockstep::compute
