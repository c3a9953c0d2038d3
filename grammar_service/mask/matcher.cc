#include "grammar_service/mask/matcher.h"

#include <fmt/format.h>

#include <optional>
#include <utility>

#include "common/base/rounding.h"

namespace lockstep::grammar {

Matcher::Matcher(std::shared_ptr<WorkspaceLease> lease, LeadingSpace leading_space)
    : lease_(std::move(lease)), leading_space_(leading_space) {}

template <typename Ask>
auto Matcher::Call(Ask ask) const
    -> absl::StatusOr<std::invoke_result_t<Ask, BoundGrammar&, const ParseState&>> {
  std::invoke_result_t<Ask, BoundGrammar&, const ParseState&> result;
  RETURN_IF_ERROR(
      lease_->Call(cursor_, [&](BoundGrammar& bound) { result = ask(bound, cursor_.state); }));
  return result;
}

absl::StatusOr<Matcher> Matcher::Create(std::shared_ptr<const CompiledGrammar> grammar,
                                        std::shared_ptr<const VocabularyIndex> index,
                                        LeadingSpace leading_space, Slice slice) {
  Matcher matcher(std::make_shared<WorkspaceLease>(std::move(grammar), std::move(index)),
                  leading_space);
  matcher.ExchangeSlice(slice);
  RETURN_IF_ERROR(matcher.lease_->Call(matcher.cursor_, [](BoundGrammar& /*bound*/) {}));
  return matcher;
}

Matcher Matcher::Fork() const {
  return ForkBeside(
      {std::make_shared<WorkspaceLease>(lease_->grammar(), lease_->index()), leading_space_});
}

Matcher Matcher::ForkBeside(const Matcher& other) const {
  Matcher fork = *this;
  fork.lease_ = other.lease_;
  return fork;
}

std::string_view Matcher::TextOf(TokenId token) const {
  if (vocabulary().kind(token) != TokenKind::kText) return {};
  std::string_view bytes = vocabulary().bytes(token);
  if (leading_space_ == LeadingSpace::kStripped && bytes.starts_with(' ')) bytes.remove_prefix(1);
  return bytes;
}

void Matcher::Move(ParseState state, const TextStep& taken) {
  const auto step = std::make_shared<TextStep>(taken);
  step->earlier = std::move(cursor_.last_step);
  cursor_.last_step = step;
  cursor_.state = std::move(state);
  leading_space_ = LeadingSpace::kKept;
}

absl::StatusOr<bool> Matcher::Advance(TokenId token) {
  if (token < 0 || token >= vocabulary().token_count()) {
    return InvalidArgument("token {} is outside the vocabulary of {} tokens", token,
                           vocabulary().token_count());
  }
  switch (vocabulary().kind(token)) {
    case TokenKind::kText:
      if (HasEnded() || BytesForGrammars(vocabulary(), token).empty()) return false;
      return AdvanceText(token);
    case TokenKind::kSpecial: {
      if (token == vocabulary().string_delimiter() && !HasEnded()) {
        ASSIGN_OR_RETURN(const size_t size_bytes, AdvanceBytes(kStringDelimiterByte));
        if (size_bytes > 0) return true;
      }
      ASSIGN_OR_RETURN(ParseState next, Call([&](BoundGrammar& bound, const ParseState& state) {
                         return bound.AdvanceSpecial(state, token);
                       }));
      if (next.configs.empty()) return false;
      Move(std::move(next), {.control_token = token});
      return true;
    }
    case TokenKind::kEnd:
      if (!IsComplete() || HasEnded()) return false;
      Move({}, {.control_token = token});
      return true;
    case TokenKind::kUnused:
      break;
  }
  return false;
}

// An added token such as `</think>` is the terminal that names it wherever that may come next, so
// that it ends any free text before it. Elsewhere it is text.
absl::StatusOr<bool> Matcher::AdvanceText(TokenId token) {
  const std::string_view text = TextOf(token);
  bool is_named = false;
  size_t size_bytes = 0;
  ASSIGN_OR_RETURN(ParseState next, Call([&](BoundGrammar& bound, const ParseState& state) {
                     ParseState named;
                     if (bound.NamesToken(token)) named = bound.AdvanceSpecial(state, token);
                     is_named = !named.configs.empty();
                     return is_named ? named
                                     : bound.EndToken(bound.AdvanceBytes(state, text, size_bytes));
                   }));
  if (is_named) {
    Move(std::move(next), {.control_token = token});
  } else if (size_bytes < text.size()) {
    return false;
  } else if (!text.empty()) {
    Move(std::move(next), {.bytes = std::string(text), .ends_token = true});
  }
  leading_space_ = LeadingSpace::kKept;
  return true;
}

absl::StatusOr<size_t> Matcher::AdvanceBytes(std::string_view bytes) {
  size_t size_bytes = 0;
  ASSIGN_OR_RETURN(ParseState next, Call([&](BoundGrammar& bound, const ParseState& state) {
                     return bound.AdvanceBytes(state, bytes, size_bytes);
                   }));
  if (!bytes.empty() && !next.configs.empty()) Move(std::move(next), {.bytes = std::string(bytes)});
  return size_bytes;
}

absl::StatusOr<std::shared_ptr<const TokenMask>> Matcher::Mask() const {
  return Call(
      [&](BoundGrammar& bound, const ParseState& at) { return bound.Mask(at, leading_space_); });
}

absl::Status Matcher::FillMask(std::span<uint32_t> words) const {
  const size_t count = CeilDivide(vocabulary().token_count(), 32);
  if (words.size() < count) {
    return InvalidArgument("a bitmask of {} words is too short for {} tokens", words.size(),
                           vocabulary().token_count());
  }
  FoundMask found;
  RETURN_IF_ERROR(lease_->Call(
      cursor_,
      [&](BoundGrammar& bound) { found = bound.MaskToWrite(cursor_.state, leading_space_); },
      [&] { found.WriteTo(words.first(count)); }));
  std::ranges::fill(words.subspan(count), 0);
  return absl::OkStatus();
}

absl::StatusOr<std::string> Matcher::ForcedBytes() const {
  return Call([](BoundGrammar& bound, const ParseState& at) { return bound.ForcedBytes(at); });
}

absl::StatusOr<Completion> Matcher::Ending() const {
  return Call(
      [&](BoundGrammar& bound, const ParseState& at) { return bound.Ending(at, leading_space_); });
}

absl::StatusOr<std::string> Matcher::EndingStart() const {
  return Call([](BoundGrammar& bound, const ParseState& at) { return bound.EndingStart(at); });
}

absl::StatusOr<std::string> Matcher::DescribeExpected() const {
  if (HasEnded()) return "nothing";
  ASSIGN_OR_RETURN(
      const std::vector<std::string> phrases,
      Call([](BoundGrammar& bound, const ParseState& at) { return bound.DescribeNext(at); }));
  if (phrases.size() == 1) return phrases[0];
  return fmt::format("{} or {}", fmt::join(phrases.begin(), phrases.end() - 1, ", "),
                     phrases.back());
}

}  // namespace lockstep::grammar
