// gpt-oss's harmony format. A reply is a series of messages, each made of a header, <|message|>,
// and a body that <|end|> closes:
//
//   <|start|>assistant<|channel|>analysis<|message|>REASONING<|end|>
//   <|start|>assistant<|channel|>commentary to=functions.NAME <|constrain|>json<|message|>ARGUMENTS
//   <|start|>assistant<|channel|>final<|message|>ANSWER
//
// The bodies of the analysis and commentary channels are reasoning. Any other body is the answer,
// and so is a message to a tool, or text without a header. Under a constraint the reply is at most
// one message of analysis, and then the final one. With tools, their grammar takes over from the
// reasoning parser at the channel's name.

#include <algorithm>
#include <array>
#include <utility>

#include "common/base/json_access.h"
#include "compute_service/chat/chat_format.h"
#include "compute_service/chat/earlier_calls.h"
#include "compute_service/chat/fixed_text_encoder.h"
#include "compute_service/chat/formats/harmony_schema.h"

namespace lockstep::compute {
namespace {

constexpr std::string_view kStart = "<|start|>";
constexpr std::string_view kChannel = "<|channel|>";
constexpr std::string_view kMessage = "<|message|>";
constexpr std::string_view kMessageEnd = "<|end|>";
constexpr std::string_view kRole = "<|start|>assistant";
constexpr std::string_view kAnalysis = "<|start|>assistant<|channel|>analysis<|message|>";
constexpr std::string_view kEndAndFinal = "<|end|><|start|>assistant<|channel|>final<|message|>";
constexpr std::string_view kFinal = kEndAndFinal.substr(kMessageEnd.size());
constexpr std::string_view kAnyChannel = kFinal.substr(0, kRole.size() + kChannel.size());

bool IsReasoning(std::string_view header) {
  const auto has = [&](std::string_view part) {
    return header.find(part) != std::string_view::npos;
  };
  return !has(" to=") && (has("<|channel|>analysis") || has("<|channel|>commentary"));
}

class Harmony final : public ReasoningFormat {
 public:
  explicit Harmony(const Vocabulary& vocabulary)
      : vocabulary_(vocabulary),
        encoder_(vocabulary, std::string(kAnalysis) + std::string(kEndAndFinal)) {
    const auto mask = std::make_shared<TokenMask>(MaskOfTextTokens(vocabulary));
    if (const std::optional<TokenId> end = encoder_.Find(kMessageEnd)) mask->Allow(*end);
    thinking_mask_ = mask;
  }

  bool is_complete() const {
    const auto is_control = [&](std::string_view name) {
      const std::optional<TokenId> token = encoder_.Find(name);
      return token && vocabulary_.kind(*token) == TokenKind::kSpecial;
    };
    return std::ranges::all_of(std::array{kStart, kChannel, kMessage, kMessageEnd}, is_control) &&
           !encoder_.Encode(kEndAndFinal).empty() && !encoder_.Encode(kAnalysis).empty();
  }

  std::unique_ptr<ReasoningParser> Open(std::span<const TokenId> prompt,
                                        ReplyForm form) const override;

 private:
  class Parser;

  const Vocabulary& vocabulary_;
  const FixedTextEncoder encoder_;
  std::shared_ptr<const TokenMask> thinking_mask_;
};

class Harmony::Parser final : public ReasoningParser {
 public:
  Parser(const Harmony& harmony, std::string_view answer_header)
      : harmony_(harmony),
        answer_header_(answer_header),
        ending_(harmony.encoder_.Encode(std::string(kMessageEnd) + std::string(answer_header))) {}

  Piece Read(TokenId token) override {
    const std::string_view bytes = harmony_.vocabulary_.bytes(token);
    const bool is_text = harmony_.vocabulary_.kind(token) == TokenKind::kText;
    if (state_ == State::kHeader && header_ == kRole && is_text && bytes != " to") {
      state_ = State::kAnswer;
    }
    if (state_ == State::kHeader) {
      header_ += bytes;
      if (is_text || bytes != kMessage) return {};
      state_ = IsReasoning(header_) ? State::kThinking : State::kAnswer;
      return {.reasoning = is_thinking() && std::exchange(has_thought_, true) ? "\n" : ""};
    }
    if (!is_text && bytes == kMessageEnd) {
      state_ = State::kHeader;
      header_.clear();
      return {};
    }
    const std::string text(is_text ? bytes : "");
    return is_thinking() ? Piece{.reasoning = text} : Piece{.answer = text, .is_answer = true};
  }

  bool is_thinking() const override { return state_ == State::kThinking; }

  std::vector<TokenId> TokensToAnswer() const override {
    if (state_ == State::kAnswer || header_ == answer_header_) return {};
    if (is_thinking()) return ending_;
    for (const std::vector<TokenId>& tokens : {RestOf(answer_header_), TokensThroughAnalysis()}) {
      if (!tokens.empty()) return tokens;
    }
    // If the prompt ends in some other header, that header is closed as it stands.
    std::vector<TokenId> tokens = harmony_.encoder_.Encode(kMessage);
    if (IsReasoning(header_)) tokens.insert(tokens.end(), ending_.begin(), ending_.end());
    return tokens;
  }

  std::shared_ptr<const TokenMask> Allowed(int room) const override {
    if (is_thinking()) return harmony_.thinking_mask_;
    const auto mask = std::make_shared<TokenMask>(harmony_.vocabulary_.token_count());
    if (state_ == State::kAnswer) return mask;
    for (const std::vector<TokenId>& tokens : {TokensToAnswer(), TokensThroughAnalysis()}) {
      if (!tokens.empty() && std::ssize(tokens) <= room) mask->Allow(tokens[0]);
    }
    return mask;
  }

  // Whether this is the assistant's message, or may become it.
  bool is_usable() const { return header_.starts_with(kRole) || kRole.starts_with(header_); }

 private:
  enum class State { kHeader, kThinking, kAnswer };

  // The tokens for the rest of `whole`. Empty unless the header so far is a prefix of it.
  std::vector<TokenId> RestOf(std::string_view whole) const {
    if (!whole.starts_with(header_)) return {};
    return harmony_.encoder_.Encode(whole.substr(header_.size()));
  }

  std::vector<TokenId> TokensThroughAnalysis() const {
    std::vector<TokenId> tokens = RestOf(kAnalysis);
    if (tokens.empty() || has_thought_) return {};
    tokens.insert(tokens.end(), ending_.begin(), ending_.end());
    return tokens;
  }

  const Harmony& harmony_;
  const std::string_view answer_header_;
  const std::vector<TokenId> ending_;  // The tokens that lead from the thinking to the answer.
  State state_ = State::kHeader;
  std::string header_;  // This message's header so far, with control tokens written as their names.
  bool has_thought_ = false;
};

std::unique_ptr<ReasoningParser> Harmony::Open(std::span<const TokenId> prompt,
                                               ReplyForm form) const {
  const auto last_start = std::find(prompt.rbegin(), prompt.rend(), encoder_.Find(kStart));
  if (last_start == prompt.rend()) return nullptr;
  auto parser = std::make_unique<Parser>(*this, form.has_tool_grammar ? kAnyChannel : kFinal);
  for (const TokenId token : prompt.last(last_start - prompt.rbegin() + 1)) {
    if (token < vocabulary_.token_count()) parser->Read(token);
  }
  return parser->is_usable() ? std::move(parser) : nullptr;
}

std::unique_ptr<const ReasoningFormat> CreateHarmonyReasoningFormat(const Vocabulary& vocabulary) {
  auto harmony = std::make_unique<const Harmony>(vocabulary);
  return harmony->is_complete() ? std::move(harmony) : nullptr;
}

// The template writes only one call of a message, and attributes a result to the call before it. It
// takes either thinking or a preamble, but not both.
json::array FitCallsToHarmony(const CallSyntax& syntax, const json::array& messages) {
  json::array fitted = messages;
  for (json::value& message : fitted) {
    if (ItemsOf(Member(message, "tool_calls")).empty()) continue;
    const std::string preamble(StringOf(Member(message, "content")));
    for (const char* name : {"reasoning", "reasoning_content", "thinking"}) {
      const std::string_view thinking = StringOf(Member(message, name));
      if (thinking.empty() || preamble.empty()) continue;
      message.at(name) = fmt::format("{}\n{}", thinking, preamble);
      message.at("content") = "";
    }
  }
  return PairCallsWithResults(syntax, fitted);
}

void FitToolsToHarmony(const ToolPrompt& prompt, Chat& chat) {
  for (size_t i = 0; i < prompt.use.tools.size(); ++i) {
    json::object& function = chat.tools[i].at("function").as_object();
    function["description"] = prompt.use.tools[i].description;
    function["parameters"] = ParametersForHarmony(prompt.use.tools[i].parameters);
  }
}

bool IsHarmonyModel(const Vocabulary& vocabulary, std::string_view chat_template) {
  return Mentions(chat_template, kChannel) && Harmony(vocabulary).is_complete();
}

}  // namespace

ChatFormat HarmonyFormat() {
  return {.name = "harmony",
          .priority = 2,
          .matches = IsHarmonyModel,
          .syntax = {.opener = "commentary to=functions.",
                     .after_name = " <|constrain|>json<|message|>",
                     .separator = "<|end|><|start|>assistant<|channel|>",
                     .answer_header = "final<|message|>",
                     .preamble_header = "commentary<|message|>"},
          .control_token_names = {"<|constrain|>", kMessage, kMessageEnd, kStart, kChannel},
          .rewrite_earlier_calls = FitCallsToHarmony,
          .show_tools = FitToolsToHarmony,
          .create_reasoning_format = CreateHarmonyReasoningFormat};
}

}  // namespace lockstep::compute
