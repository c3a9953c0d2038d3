// The interface through which a JSON Schema steers the parser. schema/frames.h implements it.
//
// A schema is not expanded into rules. One fixed "framed" grammar parses JSON's punctuation, and
// each node of the parser's stack carries a frame: the schema's state at that point. The top frame
// supplies the lexemes that may come next, and only those after which the value can be completed.
// The framed grammar must be LR(0), except at the end of the text.
//
// Some frames record a lexeme's text, to prevent duplicate keys or items. A mask decides many
// tokens at once, so it is computed without those texts. The frames then over-approximate: they
// allow every valid token and perhaps more. IsApproximate says where, and the tokens that reach
// such a point are verified one by one.

#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "grammar_service/lexer/automaton.h"
#include "grammar_service/parser/stack.h"

namespace lockstep::grammar {

// A schema's frames within one automaton. Not thread-safe.
class FrameRules {
 public:
  struct Move {
    Symbol terminal;
    FrameId frame;
  };

  virtual ~FrameRules() = default;

  // Returns the first frame, or kNoFrame if no valid value can be written in the alphabet.
  virtual FrameId First() = 0;
  // The start state of the lexemes that may follow, under Lexer::Mode::kAnyMatch.
  virtual LexerState Lexemes(FrameId frame) = 0;
  // Whether Shift wants the text of those lexemes. Lexemes must have been called.
  virtual bool NeedsText(FrameId frame) = 0;
  // Whether it wants the text of a lexeme that has matched all of `ends`.
  virtual bool ReadsText(FrameId frame, std::span<const LexemeEnd> ends) = 0;
  // Returns the terminal and the next frame for a lexeme that has matched all of `ends`. `text` is
  // absent while a mask is computed.
  virtual Move Shift(FrameId frame, std::span<const LexemeEnd> ends,
                     std::optional<std::string_view> text) = 0;
  // Returns the frame after an array or object has closed. `inner` is its last frame, and `outer`
  // is the frame from before it opened.
  virtual FrameId Close(FrameId outer, FrameId inner) = 0;

  // Whether this lexer state might have been ruled out if the omitted texts had been known.
  virtual bool IsApproximate(FrameId frame, LexerState lexeme) = 0;
  // Whether that holds for any lexer state.
  virtual bool MayBeApproximate(FrameId frame) = 0;
  // The frames that are made between these two calls are dropped at the second.
  virtual void BeginTrial() = 0;
  virtual void EndTrial() = 0;

  // Returns the rest of the lexeme in a short completion. `lexeme` must be able to continue.
  virtual std::string CompleteLexeme(const StackNode& top, LexerState lexeme) = 0;
};

// A compiled schema. It is immutable, and makes a FrameRules for each automaton.
class FrameSource {
 public:
  virtual ~FrameSource() = default;

  // The table of the framed grammar.
  virtual const LalrTable& table() const = 0;
  // This object and the automaton must outlive the result.
  virtual std::unique_ptr<FrameRules> Bind(Automaton& automaton) const = 0;
};

}  // namespace lockstep::grammar
