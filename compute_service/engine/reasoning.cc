#include "compute_service/engine/reasoning.h"

namespace lockstep::compute {

const TokenMask* Reasoning::Narrow(const TokenMask* answer_mask, int room) {
  if (frame_ == nullptr) return answer_mask;
  const bool is_spent = max_token_count_ && thought_count_ >= *max_token_count_;
  if (forced_.empty() && frame_->is_thinking()) {
    const std::vector<TokenId> way = frame_->WayToAnswer();
    if (is_spent || room <= std::ssize(way)) {
      forced_.assign(way.begin(), way.end());
      was_cut_short_ = !is_spent;
    }
  }
  if (!forced_.empty()) {
    mask_.emplace(answer_mask->token_count()).Allow(forced_.front());
    return &*mask_;
  }
  if (answer_ == Answer::kFree) return answer_mask;
  // Thinking that would be closed at once is not opened: its frame would take the answer's room.
  allowed_ = frame_->Allowed(is_spent ? std::min(room, std::max(1, LeadCount())) : room);
  if (frame_->is_thinking()) {
    mask_ = *allowed_;
    for (const TokenId end : end_tokens_) mask_->Allow(end);
    return &*mask_;
  }
  if (LeadCount() > 0) return allowed_.get();
  mask_ = *answer_mask;
  allowed_->ForEachAllowed([&](TokenId token) { mask_->Allow(token); });
  return &*mask_;
}

bool Reasoning::CloseOn(TokenId token) {
  if (!is_thinking() || std::ranges::count(end_tokens_, token) == 0) return false;
  const std::vector<TokenId> way = frame_->WayToAnswer();
  forced_.assign(way.begin(), way.end());
  return true;
}

std::optional<std::string> Reasoning::Take(TokenId token) {
  if (frame_ == nullptr) return std::nullopt;
  if (!forced_.empty()) {
    forced_.pop_front();
  } else if (answer_ == Answer::kConstrained && !allowed_->Allows(token)) {
    frame_ = nullptr;
    return std::nullopt;
  }
  if (frame_->is_thinking()) ++thought_count_;
  ReplyFrame::Piece piece = frame_->Read(token);
  if (!piece.is_answer) ++token_count_;
  text_.Append(piece.reasoning);
  return std::move(piece.answer);
}

std::string Reasoning::TakeSettled() {
  return frame_ && frame_->is_thinking() ? text_.TakeSettled() : text_.TakeRest();
}

std::string Reasoning::TakeRest() {
  if (frame_) text_.Append(frame_->held());
  return text_.TakeRest();
}

}  // namespace lockstep::compute
