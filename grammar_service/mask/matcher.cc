#include "grammar_service/mask/matcher.h"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "absl/strings/ascii.h"

namespace lockstep::grammar {

Matcher::Matcher(std::shared_ptr<const VocabularyIndex> index, std::shared_ptr<Binding> binding,
                 LeadingSpace leading_space)
    : index_(std::move(index)),
      binding_(std::move(binding)),
      position_(binding_->first()),
      leading_space_(leading_space) {}

absl::StatusOr<Matcher> Matcher::Create(std::shared_ptr<const CompiledGrammar> grammar,
                                        std::shared_ptr<const VocabularyIndex> index,
                                        LeadingSpace leading_space) {
  ASSIGN_OR_RETURN(std::shared_ptr<Binding> binding, index->Bind(std::move(grammar)));
  return Matcher(std::move(index), std::move(binding), leading_space);
}

std::string_view Matcher::TextOf(TokenId token) const {
  if (index_->vocabulary().kind(token) != TokenKind::kText) return {};
  std::string_view bytes = index_->vocabulary().bytes(token);
  if (leading_space_ == LeadingSpace::kStripped && bytes.starts_with(' ')) bytes.remove_prefix(1);
  return bytes;
}

absl::StatusOr<bool> Matcher::Advance(TokenId token) {
  const Vocabulary& vocabulary = index_->vocabulary();
  if (token < 0 || token >= vocabulary.token_count()) {
    return InvalidArgument("token {} is outside the vocabulary of {} tokens", token,
                           vocabulary.token_count());
  }
  switch (vocabulary.kind(token)) {
    case TokenKind::kText: {
      const std::string_view text = TextOf(token);
      ASSIGN_OR_RETURN(const size_t size_bytes, AdvanceBytes(text));
      if (size_bytes < text.size()) return false;
      break;
    }
    case TokenKind::kSpecial: {
      ASSIGN_OR_RETURN(Position next, binding_->AdvanceSpecial(position_, token));
      if (next.readings.empty()) return false;
      position_ = std::move(next);
      break;
    }
    case TokenKind::kEnd:
      if (!IsComplete() || HasEnded()) return false;
      position_.readings.clear();
      break;
    case TokenKind::kUnused:
      return false;
  }
  leading_space_ = LeadingSpace::kKept;
  return true;
}

absl::StatusOr<size_t> Matcher::AdvanceBytes(std::string_view bytes) {
  ASSIGN_OR_RETURN(Binding::Advanced next, binding_->AdvanceBytes(position_, bytes));
  if (!bytes.empty() && !next.position.readings.empty()) {
    position_ = std::move(next.position);
    leading_space_ = LeadingSpace::kKept;
  }
  return next.size_bytes;
}

absl::StatusOr<std::shared_ptr<const TokenMask>> Matcher::Mask() const {
  index_->Trim();
  if (leading_space_ == LeadingSpace::kStripped) return binding_->StrippedFirstMask();
  return binding_->Mask(position_);
}

absl::StatusOr<std::vector<TokenId>> Matcher::Ending() const {
  if (IsComplete()) return std::vector<TokenId>();
  return binding_->Ending(position_, leading_space_);
}

absl::StatusOr<bool> Matcher::IsFinalAfter(std::span<const TokenId> ending) const {
  // Only a number can grow. After any other JSON value a schema allows the same padding, so the
  // answer for one such ending holds for all of them.
  const bool closes_value = !ending.empty() && binding_->is_one_schema() &&
                            !absl::ascii_isdigit(index_->vocabulary().bytes(ending.back()).back());
  if (const std::optional<bool> known = binding_->is_value_final(); known && closes_value) {
    return *known;
  }
  Matcher ended = *this;
  for (const TokenId token : ending) RETURN_IF_ERROR(ended.Advance(token).status());
  ASSIGN_OR_RETURN(const bool is_final, binding_->IsFinal(ended.position_, ended.leading_space_));
  if (closes_value) binding_->set_is_value_final(is_final);
  return is_final;
}

absl::StatusOr<std::string> Matcher::DescribeExpected() const {
  if (HasEnded()) return "nothing";
  ASSIGN_OR_RETURN(const std::vector<std::string> phrases, binding_->DescribeNext(position_));
  if (phrases.size() == 1) return phrases[0];
  return fmt::format("{} or {}", fmt::join(phrases.begin(), phrases.end() - 1, ", "),
                     phrases.back());
}

}  // namespace lockstep::grammar
