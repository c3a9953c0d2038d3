// How a model sets its reasoning apart from its answer: harmony's channels, or <think> tags. It
// depends on the vocabulary, the prompt and the reply's tokens alone.

#pragma once

#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "common/tokens/vocabulary.h"

namespace lockstep::compute {

// Follows one reply. Not thread-safe.
class ReplyFrame {
 public:
  // What a token adds to each part of the reply.
  struct Piece {
    std::string reasoning;
    std::string answer;
    bool is_answer = false;  // Whether the token counts as the answer's.
  };

  virtual ~ReplyFrame() = default;

  // Takes any token that is not an end token.
  virtual Piece Read(TokenId token) = 0;

  // Whether the next token may be free reasoning.
  virtual bool is_thinking() const = 0;

  // Reasoning that Read has kept back, since it may begin the closing tag.
  virtual std::string_view held() const { return {}; }

  // The tokens that lead straight to the answer. Empty if the answer may start now.
  virtual std::vector<TokenId> WayToAnswer() const = 0;

  // The tokens that keep the frame well-formed, add nothing to the answer, and let the answer start
  // within `room` tokens. While thinking, `room` must exceed the way to the answer.
  virtual std::shared_ptr<const TokenMask> Allowed(int room) const = 0;
};

struct ReplyForm {
  // The model may begin with <think>. Otherwise only thinking that the prompt has opened counts.
  bool may_open_thinking = false;
  // The constraint is a ToolGrammar, which takes over from harmony at the channel's name.
  bool has_tool_grammar = false;
};

// Immutable and thread-safe.
class Framing {
 public:
  // Null if the vocabulary can spell neither form. It must outlive the result.
  static std::unique_ptr<const Framing> Create(const Vocabulary& vocabulary);

  virtual ~Framing() = default;

  // Null if all of the reply is its answer. The frame must not outlive this.
  virtual std::unique_ptr<ReplyFrame> Open(std::span<const TokenId> prompt,
                                           ReplyForm form) const = 0;
};

}  // namespace lockstep::compute
