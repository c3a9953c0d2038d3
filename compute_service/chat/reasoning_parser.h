// Separates a model's reasoning from its answer, token by token, as in the format of <think> tags.
// The result depends only on the vocabulary, the prompt and the reply's tokens.

#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/tokens/vocabulary.h"

namespace lockstep::compute {

// Follows one reply. Not thread-safe.
class ReasoningParser {
 public:
  // What a token adds to each part of the reply.
  struct Piece {
    std::string reasoning;
    std::string answer;
    bool is_answer = false;  // Whether the token counts as the answer's.
  };

  virtual ~ReasoningParser() = default;

  // Takes any token that is not an end token.
  virtual Piece Read(TokenId token) = 0;

  // Whether the next token may be unconstrained reasoning text.
  virtual bool is_thinking() const = 0;

  // Reasoning that Read has kept back, since it may begin the closing tag.
  virtual std::string_view held() const { return {}; }

  // The tokens that lead straight to the answer. Empty if the answer may start now.
  virtual std::vector<TokenId> TokensToAnswer() const = 0;

  // The tokens that keep the reasoning markers well-formed, add nothing to the answer, and let the
  // answer start within `room` tokens. While thinking, `room` must exceed the length of
  // TokensToAnswer().
  virtual std::shared_ptr<const TokenMask> Allowed(int room) const = 0;
};

struct ReplyForm {
  // The model may begin with <think>. Otherwise only thinking that the prompt has opened counts.
  bool may_open_thinking = false;
  // Tags other than <think> count too. Only the replay of an old receipt clears it.
  bool knows_own_tags = true;
  // The constraint is a ToolGrammar, which itself contains the header of the answer.
  bool has_tool_grammar = false;
  // The constraint describes the thinking too, so the whole reply is the answer.
  bool has_thinking_in_constraint = false;
};

// Immutable and thread-safe.
class ReasoningFormat {
 public:
  virtual ~ReasoningFormat() = default;

  // Creates the reasoning parser for one reply, or returns null if the whole reply is its answer.
  // The parser must not outlive this object.
  virtual std::unique_ptr<ReasoningParser> Open(std::span<const TokenId> prompt,
                                                ReplyForm form) const = 0;
};

}  // namespace lockstep::compute
