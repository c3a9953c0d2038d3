#include "compute_service/chat/think_tags.h"

#include <algorithm>
#include <array>

#include "compute_service/chat/fixed_text_encoder.h"

namespace lockstep::compute {
namespace {

constexpr std::string_view kOpen = "<think>";
constexpr std::string_view kClose = "</think>";
constexpr std::string_view kGap = "\n\n";
constexpr std::string_view kUsualEnding = "\n</think>\n\n";
constexpr size_t kPromptTailTokenCount = 16;

// `matched` is how many leading bytes of the closing tag the text ends in. Advances it over
// `bytes`, and returns the bytes after the tag once the tag is complete.
std::optional<std::string_view> Match(size_t& matched, std::string_view bytes) {
  for (size_t i = 0; i < bytes.size(); ++i) {
    // The tag's first byte occurs in it only once, so a mismatch needs no backtracking.
    matched =
        bytes[i] == kClose[matched] ? matched + 1 : static_cast<size_t>(bytes[i] == kClose[0]);
    if (matched == kClose.size()) return bytes.substr(i + 1);
  }
  return std::nullopt;
}

// The prompt's last tokens as text, with control tokens as their names and without trailing white
// space.
std::string TailOf(const Vocabulary& vocabulary, std::span<const TokenId> prompt) {
  std::string tail;
  for (const TokenId token : prompt.last(std::min(prompt.size(), kPromptTailTokenCount))) {
    if (token < vocabulary.token_count()) tail += vocabulary.bytes(token);
  }
  tail.resize(tail.find_last_not_of(" \r\n") + 1);
  return tail;
}

class ThinkTags final : public ReasoningFormat {
 public:
  explicit ThinkTags(const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        encoder_(vocabulary, std::string(kOpen) + std::string(kUsualEnding)),
        ending_(encoder_.Encode(kUsualEnding)) {
    TokenMask text = MaskOfTextTokens(vocabulary);
    if (const std::optional<TokenId> close = encoder_.Find(kClose)) text.Allow(*close);
    std::vector<TokenId> closers;
    text.ForEachAllowed([&](TokenId token) {
      if (vocabulary.bytes(token).find(kClose.back()) != std::string_view::npos) {
        closers.push_back(token);
      }
    });
    for (size_t matched = 0; matched < kClose.size(); ++matched) {
      const auto mask = std::make_shared<TokenMask>(text);
      for (const TokenId token : closers) {
        size_t moved = matched;
        // Forbid a token that closes the tag and also starts the answer, since the constraint would
        // not see those bytes.
        if (!kGap.starts_with(Match(moved, vocabulary.bytes(token)).value_or("")))
          mask->Forbid(token);
      }
      thinking_masks_[matched] = mask;
    }
  }

  bool can_close() const { return !ending_.empty(); }

  std::unique_ptr<ReasoningParser> Open(std::span<const TokenId> prompt,
                                        ReplyForm form) const override;

 private:
  class Parser;

  const Vocabulary& vocabulary_;
  const FixedTextEncoder encoder_;
  const std::vector<TokenId> ending_;
  std::array<std::shared_ptr<const TokenMask>, kClose.size()> thinking_masks_;  // [matched]
};

class ThinkTags::Parser final : public ReasoningParser {
 public:
  enum class State { kStart, kThinking, kClosed };

  Parser(const ThinkTags& tags, State state) : tags_(tags), state_(state) {}

  Piece Read(TokenId token) override {
    std::string_view bytes = tags_.vocabulary_.bytes(token);
    if (state_ == State::kStart) {
      state_ = bytes == kOpen ? State::kThinking : State::kClosed;
      if (is_thinking()) return {};
      gap_ = {};
    }
    if (tags_.vocabulary_.kind(token) != TokenKind::kText && !(is_thinking() && bytes == kClose)) {
      return {.is_answer = !is_thinking()};
    }
    Piece piece;
    if (is_thinking()) {
      piece.reasoning = std::string(held()) + std::string(bytes);
      const std::optional<std::string_view> rest = Match(matched_, bytes);
      piece.reasoning.resize(piece.reasoning.size() - matched_ - rest.value_or("").size());
      if (!rest) return piece;
      state_ = State::kClosed;
      matched_ = 0;
      bytes = *rest;
    }
    for (; !gap_.empty() && bytes.starts_with(gap_[0]); gap_.remove_prefix(1))
      bytes.remove_prefix(1);
    piece.answer = bytes;
    piece.is_answer = !bytes.empty();
    if (piece.is_answer) gap_ = {};
    return piece;
  }

  bool is_thinking() const override { return state_ == State::kThinking; }
  std::string_view held() const override { return kClose.substr(0, matched_); }

  std::vector<TokenId> TokensToAnswer() const override {
    return is_thinking() ? tags_.ending_ : std::vector<TokenId>();
  }

  std::shared_ptr<const TokenMask> Allowed(int room) const override {
    if (is_thinking()) return tags_.thinking_masks_[matched_];
    const auto mask = std::make_shared<TokenMask>(tags_.vocabulary_.token_count());
    const auto allow = [&](std::string_view bytes) {
      if (const std::optional<TokenId> token = tags_.encoder_.Find(bytes)) mask->Allow(*token);
    };
    if (state_ == State::kStart && room > std::ssize(tags_.ending_)) allow(kOpen);
    if (state_ == State::kClosed && room > 0) {
      for (size_t size = 1; size <= gap_.size(); ++size) allow(gap_.substr(0, size));
    }
    return mask;
  }

 private:
  const ThinkTags& tags_;
  State state_;
  size_t matched_ = 0;
  std::string_view gap_ = kGap;  // What may still stand between the closing tag and the answer.
};

std::unique_ptr<ReasoningParser> ThinkTags::Open(std::span<const TokenId> prompt,
                                                 ReplyForm form) const {
  const std::string tail = TailOf(vocabulary_, prompt);
  if (tail.ends_with(kOpen)) return std::make_unique<Parser>(*this, Parser::State::kThinking);
  // A template turns thinking off with an empty pair of tags.
  if (!form.may_open_thinking || tail.ends_with(kClose) || !encoder_.Find(kOpen)) return nullptr;
  return std::make_unique<Parser>(*this, Parser::State::kStart);
}

class ControlTags final : public ReasoningFormat {
 public:
  static std::unique_ptr<const ControlTags> Create(const Vocabulary& vocabulary,
                                                   const ReasoningTags& tags) {
    const FixedTextEncoder encoder(vocabulary, std::string(tags.open) + std::string(tags.close));
    const std::optional<TokenId> open = encoder.Find(tags.open);
    const std::optional<TokenId> close = encoder.Find(tags.close);
    return open && close ? std::make_unique<const ControlTags>(vocabulary, tags, *open, *close)
                         : nullptr;
  }

  ControlTags(const Vocabulary& vocabulary, const ReasoningTags& tags, TokenId open, TokenId close)
      : vocabulary_(vocabulary), tags_(tags), open_(open), close_(close) {
    const auto mask = std::make_shared<TokenMask>(MaskOfTextTokens(vocabulary));
    mask->Allow(close);
    thinking_mask_ = mask;
  }

  std::unique_ptr<ReasoningParser> Open(std::span<const TokenId> prompt,
                                        ReplyForm form) const override;

 private:
  class Parser;

  const Vocabulary& vocabulary_;
  const ReasoningTags tags_;
  const TokenId open_;
  const TokenId close_;
  std::shared_ptr<const TokenMask> thinking_mask_;
};

class ControlTags::Parser final : public ReasoningParser {
 public:
  enum class State { kStart, kLabel, kThinking, kClosed };

  Parser(const ControlTags& format, State state) : format_(format), state_(state) {}

  Piece Read(TokenId token) override {
    const bool is_text = format_.vocabulary_.kind(token) == TokenKind::kText;
    const std::string_view bytes = is_text ? format_.vocabulary_.bytes(token) : "";
    if (state_ == State::kStart) {
      state_ = token == format_.open_ ? State::kLabel : State::kClosed;
      if (is_thinking()) return {};
    }
    if (state_ == State::kClosed) return {.answer = std::string(bytes), .is_answer = true};
    if (token == format_.close_) {
      state_ = State::kClosed;
      return {};
    }
    if (state_ == State::kThinking) return {.reasoning = std::string(bytes)};
    const std::string_view label = format_.tags_.label;
    label_ += bytes;
    if (label_.size() < label.size() && label.starts_with(label_)) return {};
    state_ = State::kThinking;
    return {.reasoning = label_.substr(label_.starts_with(label) ? label.size() : 0)};
  }

  bool is_thinking() const override {
    return state_ == State::kLabel || state_ == State::kThinking;
  }

  std::vector<TokenId> TokensToAnswer() const override {
    return is_thinking() ? std::vector{format_.close_} : std::vector<TokenId>();
  }

  std::shared_ptr<const TokenMask> Allowed(int room) const override {
    if (is_thinking()) return format_.thinking_mask_;
    const auto mask = std::make_shared<TokenMask>(format_.vocabulary_.token_count());
    if (state_ == State::kStart && room > 1) mask->Allow(format_.open_);
    return mask;
  }

 private:
  const ControlTags& format_;
  State state_;
  std::string label_;  // As far as it has been written.
};

std::unique_ptr<ReasoningParser> ControlTags::Open(std::span<const TokenId> prompt,
                                                   ReplyForm form) const {
  if (!form.knows_own_tags) return nullptr;
  const std::string tail = TailOf(vocabulary_, prompt);
  if (tail.ends_with(tags_.open)) return std::make_unique<Parser>(*this, Parser::State::kLabel);
  if (tail.ends_with(
          std::string(tags_.open).append(tags_.label.substr(0, tags_.label.find('\n'))))) {
    return std::make_unique<Parser>(*this, Parser::State::kThinking);
  }
  if (!form.may_open_thinking || tail.ends_with(tags_.close)) return nullptr;
  return std::make_unique<Parser>(*this, Parser::State::kStart);
}

// Lets the first format that applies to a prompt read the reply.
class AnyTags final : public ReasoningFormat {
 public:
  std::unique_ptr<ReasoningParser> Open(std::span<const TokenId> prompt,
                                        ReplyForm form) const override {
    for (const auto& format : formats) {
      if (auto parser = format->Open(prompt, form)) return parser;
    }
    return nullptr;
  }

  std::vector<std::unique_ptr<const ReasoningFormat>> formats;
};

}  // namespace

std::unique_ptr<const ReasoningFormat> CreateThinkTagFormat(
    const Vocabulary& vocabulary, std::span<const ReasoningTags> own_tags) {
  auto any = std::make_unique<AnyTags>();
  if (auto tags = std::make_unique<const ThinkTags>(vocabulary); tags->can_close())
    any->formats.push_back(std::move(tags));
  for (const ReasoningTags& tags : own_tags) {
    if (auto format = ControlTags::Create(vocabulary, tags))
      any->formats.push_back(std::move(format));
  }
  return any->formats.empty() ? nullptr : std::move(any);
}

}  // namespace lockstep::compute
