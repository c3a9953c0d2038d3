#include "grammar_service/mask/matcher.h"

#include <fmt/format.h>

#include <utility>

namespace lockstep::grammar {

Matcher::Matcher(std::shared_ptr<const VocabularyIndex> index, std::shared_ptr<Binding> binding)
    : index_(std::move(index)), binding_(std::move(binding)), position_(binding_->first()) {}

absl::StatusOr<Matcher> Matcher::Create(std::shared_ptr<const CompiledGrammar> grammar,
                                        std::shared_ptr<const VocabularyIndex> index) {
  ASSIGN_OR_RETURN(std::shared_ptr<Binding> binding, index->Bind(std::move(grammar)));
  return Matcher(std::move(index), std::move(binding));
}

absl::StatusOr<bool> Matcher::Advance(TokenId token) {
  const Vocabulary& vocabulary = index_->vocabulary();
  if (token < 0 || token >= vocabulary.token_count()) {
    return InvalidArgument("token {} is outside the vocabulary of {} tokens", token,
                           vocabulary.token_count());
  }
  switch (vocabulary.kind(token)) {
    case TokenKind::kText: {
      ASSIGN_OR_RETURN(const size_t size_bytes, AdvanceBytes(vocabulary.bytes(token)));
      return size_bytes == vocabulary.bytes(token).size();
    }
    case TokenKind::kSpecial: {
      ASSIGN_OR_RETURN(Position next, binding_->AdvanceSpecial(position_, token));
      if (next.readings.empty()) return false;
      position_ = std::move(next);
      return true;
    }
    case TokenKind::kEnd:
      if (!IsComplete() || HasEnded()) return false;
      position_.readings.clear();
      return true;
    case TokenKind::kUnused:
      break;
  }
  return false;
}

absl::StatusOr<size_t> Matcher::AdvanceBytes(std::string_view bytes) {
  ASSIGN_OR_RETURN(Binding::Advanced next, binding_->AdvanceBytes(position_, bytes));
  if (!next.position.readings.empty()) position_ = std::move(next.position);
  return next.size_bytes;
}

absl::StatusOr<std::shared_ptr<const TokenMask>> Matcher::Mask() const {
  index_->Trim();
  return binding_->Mask(position_);
}

absl::StatusOr<std::vector<TokenId>> Matcher::Ending() const {
  if (IsComplete()) return std::vector<TokenId>();
  return binding_->Ending(position_);
}

absl::StatusOr<std::string> Matcher::DescribeExpected() const {
  if (HasEnded()) return "nothing";
  ASSIGN_OR_RETURN(const std::vector<std::string> phrases, binding_->DescribeNext(position_));
  if (phrases.size() == 1) return phrases[0];
  return fmt::format("{} or {}", fmt::join(phrases.begin(), phrases.end() - 1, ", "),
                     phrases.back());
}

}  // namespace lockstep::grammar
