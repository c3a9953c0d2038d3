#include "compute_service/chat/harmony.h"

#include <algorithm>
#include <array>
#include <utility>

#include "compute_service/chat/speller.h"

namespace lockstep::compute {
namespace {

constexpr std::string_view kStart = "<|start|>";
constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kMessage = "<|message|>";
constexpr std::string_view kEnd = "<|end|>";
constexpr std::string_view kRole = "<|start|>assistant";
constexpr std::string_view kAnalysis = "<|start|>assistant<|channel|>analysis<|message|>";
constexpr std::string_view kEndAndFinal = "<|end|><|start|>assistant<|channel|>final<|message|>";
constexpr std::string_view kFinal = kEndAndFinal.substr(kEnd.size());
constexpr std::string_view kAnyChannel = kFinal.substr(0, kRole.size() + kChannel.size());

bool IsReasoning(std::string_view header) {
  const auto has = [&](std::string_view part) {
    return header.find(part) != std::string_view::npos;
  };
  return !has(" to=") && (has("<|channel|>analysis") || has("<|channel|>commentary"));
}

class Harmony final : public Framing {
 public:
  explicit Harmony(const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        speller_(vocabulary, std::string(kAnalysis) + std::string(kEndAndFinal)) {
    const auto mask = std::make_shared<TokenMask>(MaskOfTextTokens(vocabulary));
    if (const std::optional<TokenId> end = speller_.Find(kEnd)) mask->Allow(*end);
    thinking_mask_ = mask;
  }

  bool is_complete() const {
    const auto is_control = [&](std::string_view name) {
      const std::optional<TokenId> token = speller_.Find(name);
      return token && vocabulary_.kind(*token) == TokenKind::kSpecial;
    };
    return std::ranges::all_of(std::array{kStart, kChannel, kMessage, kEnd}, is_control) &&
           !speller_.Spell(kEndAndFinal).empty() && !speller_.Spell(kAnalysis).empty();
  }

  std::unique_ptr<ReplyFrame> Open(std::span<const TokenId> prompt, ReplyForm form) const override;

 private:
  class Frame;

  const Vocabulary& vocabulary_;
  const Speller speller_;
  std::shared_ptr<const TokenMask> thinking_mask_;
};

class Harmony::Frame final : public ReplyFrame {
 public:
  Frame(const Harmony& harmony, std::string_view answer_header)
      : harmony_(harmony),
        answer_header_(answer_header),
        ending_(harmony.speller_.Spell(std::string(kEnd) + std::string(answer_header))) {}

  Piece Read(TokenId token) override {
    const std::string_view bytes = harmony_.vocabulary_.bytes(token);
    const bool is_text = harmony_.vocabulary_.kind(token) == TokenKind::kText;
    if (place_ == Place::kHeader && header_ == kRole && is_text && bytes != " to") {
      place_ = Place::kAnswer;
    }
    if (place_ == Place::kHeader) {
      header_ += bytes;
      if (is_text || bytes != kMessage) return {};
      place_ = IsReasoning(header_) ? Place::kThinking : Place::kAnswer;
      return {.reasoning = is_thinking() && std::exchange(has_thought_, true) ? "\n" : ""};
    }
    if (!is_text && bytes == kEnd) {
      place_ = Place::kHeader;
      header_.clear();
      return {};
    }
    const std::string text(is_text ? bytes : "");
    return is_thinking() ? Piece{.reasoning = text} : Piece{.answer = text, .is_answer = true};
  }

  bool is_thinking() const override { return place_ == Place::kThinking; }

  std::vector<TokenId> WayToAnswer() const override {
    if (place_ == Place::kAnswer || header_ == answer_header_) return {};
    if (is_thinking()) return ending_;
    for (const std::vector<TokenId>& way : {RestOf(answer_header_), WayThroughAnalysis()}) {
      if (!way.empty()) return way;
    }
    // A header of the prompt's own making is closed as it stands.
    std::vector<TokenId> way = harmony_.speller_.Spell(kMessage);
    if (IsReasoning(header_)) way.insert(way.end(), ending_.begin(), ending_.end());
    return way;
  }

  std::shared_ptr<const TokenMask> Allowed(int room) const override {
    if (is_thinking()) return harmony_.thinking_mask_;
    const auto mask = std::make_shared<TokenMask>(harmony_.vocabulary_.token_count());
    if (place_ == Place::kAnswer) return mask;
    for (const std::vector<TokenId>& way : {WayToAnswer(), WayThroughAnalysis()}) {
      if (!way.empty() && std::ssize(way) <= room) mask->Allow(way[0]);
    }
    return mask;
  }

  // Whether this is the assistant's message, or may become it.
  bool is_usable() const { return header_.starts_with(kRole) || kRole.starts_with(header_); }

 private:
  enum class Place { kHeader, kThinking, kAnswer };

  // Empty unless the header so far begins `whole`.
  std::vector<TokenId> RestOf(std::string_view whole) const {
    if (!whole.starts_with(header_)) return {};
    return harmony_.speller_.Spell(whole.substr(header_.size()));
  }

  std::vector<TokenId> WayThroughAnalysis() const {
    std::vector<TokenId> way = RestOf(kAnalysis);
    if (way.empty() || has_thought_) return {};
    way.insert(way.end(), ending_.begin(), ending_.end());
    return way;
  }

  const Harmony& harmony_;
  const std::string_view answer_header_;
  const std::vector<TokenId> ending_;  // From the thinking to the answer.
  Place place_ = Place::kHeader;
  std::string header_;  // Of this message, with control tokens by their names.
  bool has_thought_ = false;
};

std::unique_ptr<ReplyFrame> Harmony::Open(std::span<const TokenId> prompt, ReplyForm form) const {
  const auto last_start = std::find(prompt.rbegin(), prompt.rend(), speller_.Find(kStart));
  if (last_start == prompt.rend()) return nullptr;
  auto frame = std::make_unique<Frame>(*this, form.has_tool_grammar ? kAnyChannel : kFinal);
  for (const TokenId token : prompt.last(last_start - prompt.rbegin() + 1)) {
    if (token < vocabulary_.token_count()) frame->Read(token);
  }
  return frame->is_usable() ? std::move(frame) : nullptr;
}

}  // namespace

std::unique_ptr<const Framing> CreateHarmonyFraming(const Vocabulary& vocabulary) {
  auto harmony = std::make_unique<const Harmony>(vocabulary);
  return harmony->is_complete() ? std::move(harmony) : nullptr;
}

}  // namespace lockstep::compute
