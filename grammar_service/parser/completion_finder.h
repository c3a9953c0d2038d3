// Finds an ending: a short text that turns the output so far into a complete output. The result
// depends only on the grammar, the alphabet and the text. Not thread-safe.
//
// 1. For each parser configuration, it lists the shortest ways to finish the current lexeme as each
//    possible terminal (LexerPaths). Inside a JSON Schema's value, the schema's frames finish the
//    whole value (FrameRules::CompleteLexeme).
// 2. CompletionPlanner picks the start whose stack has the cheapest remaining terminals.
// 3. Each planned terminal is written as its shortest text that the previous lexeme's guard allows.
//
// In a grammar of nested lists of numbers, the ending after `[[1,` is `0]]`.

#pragma once

#include <compare>
#include <deque>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "grammar_service/parser/completion_planner.h"
#include "grammar_service/parser/lexer_paths.h"
#include "grammar_service/parser/recognizer.h"

namespace lockstep::grammar {

struct Ending {
  auto operator<=>(const Ending&) const = default;

  std::string text;
  // The special tokens to insert: for each, its offset in `text` and its terminal.
  std::vector<std::pair<size_t, Symbol>> specials;
  // If the output is inside a schema's value, this many bytes of `text` finish that value.
  size_t value_size_bytes = 0;
};

class CompletionFinder {
 public:
  explicit CompletionFinder(Recognizer& recognizer)
      : recognizer_(recognizer),
        paths_(recognizer.grammar(), recognizer.contextual_lexer(), recognizer.automaton()),
        planner_(recognizer.grammar(), recognizer.table(), recognizer.automaton()) {}

  // `configs` must not be empty.
  Ending Find(const ParserConfigs& configs, std::string_view tail);

  // Returns the first bytes of an ending, stopping at any special token. Unlike Find, its work does
  // not grow with how much of a schema's value is still missing.
  std::string FindStart(const ParserConfigs& configs, std::string_view tail, size_t max_size_bytes);

 private:
  // One way to write the next terminal.
  struct Start {
    Ending ending;
    Stack stack;  // After the terminal has been shifted.
    Symbol terminal;
    TermIds guards;
    // For a newline whose trailing blanks are not written yet: its lexer states and column so far.
    absl::InlinedVector<LexerState, 2> states;
    int32_t column = 0;
  };

  // A cached completion of a schema's value: a piece from an offset on, then that piece's `rest`.
  struct ValueRest {
    size_t piece;
    size_t offset_bytes;
  };
  struct Piece {
    std::string text;
    std::optional<ValueRest> rest;
  };

  // Shifts `start.terminal` onto `start.stack`, and adds a start for each resulting stack.
  void AddStarts(const Start& start, std::vector<Start>& starts);
  std::vector<Start> FindStarts(const Continuations& continuations, std::string_view tail);
  void AddStartsOutsideText(const std::string& text, const Stack& stack,
                            std::vector<Start>& starts);
  void AppendOutsideText(Symbol terminal, Ending& ending);
  // Appends the rest of a schema's value, and returns the stack below it.
  Stack AppendValue(ParserConfig config, std::string tail, std::string& text);
  void AppendRest(ValueRest rest, size_t max_size_bytes, std::string& text);
  // Appends the terminal's text to `at`, without using or updating `at.stack`.
  bool AppendTerminal(ScannerId scanner, Symbol terminal, Start& at);
  // Appends blanks to a newline until it reaches the column.
  void AppendBlanks(int32_t column, Start& at);
  Ending Follow(const Start& start, CompletionPlanner::Plan plan);

  Recognizer& recognizer_;
  LexerPaths paths_;
  CompletionPlanner planner_;
  size_t max_value_size_bytes_ = std::string::npos;  // Longer completions of values are truncated.

  // Completions of values, keyed by the stack between two lexemes. After the model writes an item
  // differently from the last ending, the stack returns to one that that ending passed through, so
  // only the text up to there has to be computed.
  absl::flat_hash_map<Fingerprint, ValueRest> value_rests_;
  std::deque<Piece> pieces_;
};

}  // namespace lockstep::grammar
