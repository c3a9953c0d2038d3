// The state that a schema keeps in the parser's stack frames.
//
// A framed grammar only matches brackets. The top frame says which lexemes may come next, and it
// offers only those after which the text can be completed. The grammar must be LR(0) but for the
// end of the text.
//
// Some frames remember the text of a lexeme, so that it is not written twice. A mask is built
// without those texts, since it treats many tokens as one. The frames then allow no less than they
// should, and IsApproximate says where they may allow more. Those tokens are tried one by one.

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "grammar_service/lexer/automaton.h"
#include "grammar_service/parser/stack.h"

namespace lockstep::grammar {

// For one automaton. Not thread-safe.
class FrameRules {
 public:
  struct Move {
    Symbol terminal;
    FrameId frame;
  };

  virtual ~FrameRules() = default;

  // The frame at the empty text, or kNoFrame if the automaton's alphabet spells no sentence.
  virtual FrameId First() = 0;
  // The start state of the lexemes that may follow, under Lexer::Mode::kAnyMatch.
  virtual LexerState Lexemes(FrameId frame) = 0;
  // Whether Shift wants the text of those lexemes. Lexemes must have been called.
  virtual bool NeedsText(FrameId frame) = 0;
  // A lexeme has ended in all of these ways.
  virtual Move Shift(FrameId frame, std::span<const LexemeEnd> ends,
                     std::optional<std::string_view> text) = 0;
  // A rule that `closes_frame` was reduced: `inner` was on top of it, and `outer` lies below it.
  virtual FrameId Close(FrameId outer, FrameId inner) = 0;

  // Whether a text that was left out could have ruled out this place inside a lexeme.
  virtual bool IsApproximate(FrameId frame, LexerState lexeme) = 0;
  // The frames that are made between these two calls are dropped at the second.
  virtual void BeginTrial() = 0;
  virtual void EndTrial() = 0;

  // The rest of the lexeme on a short way to the end of the text. `lexeme` must be able to go on.
  virtual std::string CompleteLexeme(const StackNode& top, LexerState lexeme) = 0;
};

// The compiled, immutable part.
class FrameSource {
 public:
  virtual ~FrameSource() = default;

  // The table of the framed grammar.
  virtual const LalrTable& table() const = 0;
  // This object and the automaton must outlive the result.
  virtual std::unique_ptr<FrameRules> Bind(Automaton& automaton) const = 0;
};

}  // namespace lockstep::grammar
