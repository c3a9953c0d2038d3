// Finds a short way to make a text a sentence. It depends on the grammar, the alphabet and the text
// alone. Not thread-safe.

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
  // The terminals of special tokens, each with the size of the text before it.
  std::vector<std::pair<size_t, Symbol>> specials;
  // If the text stands inside a schema's value: so many of the first bytes end that.
  size_t value_size_bytes = 0;
};

class CompletionFinder {
 public:
  explicit CompletionFinder(Recognizer& recognizer)
      : recognizer_(recognizer),
        paths_(recognizer.grammar(), recognizer.contextual_lexer(), recognizer.automaton()),
        planner_(recognizer.grammar(), recognizer.table(), recognizer.automaton()) {}

  // There must be a reading.
  Ending Find(const ParserConfigs& configs, std::string_view tail);

  // How an ending may start, up to a special token. The work does not grow with a value's rest.
  std::string FindStart(const ParserConfigs& configs, std::string_view tail, size_t max_size_bytes);

 private:
  // One way to write the next terminal.
  struct Start {
    Ending ending;
    Stack stack;  // With the terminal.
    Symbol terminal;
    TermIds guards;
    // For a newline, whose blanks are still to be written: its lexeme, and the column so far.
    absl::InlinedVector<LexerState, 2> states;
    int32_t column = 0;
  };

  // The rest of a schema's value: a piece from an offset on, then that piece's own rest.
  struct ValueRest {
    size_t piece;
    size_t offset_bytes;
  };
  struct Piece {
    std::string text;
    std::optional<ValueRest> rest;
  };

  // `start.stack` is still without the terminal.
  void AddStarts(const Start& start, std::vector<Start>& starts);
  std::vector<Start> FindStarts(const Continuations& continuations, std::string_view tail);
  void AddStartsOutsideText(const std::string& text, const Stack& stack,
                            std::vector<Start>& starts);
  void AppendOutsideText(Symbol terminal, Ending& ending);
  // Appends the rest of a schema's value, and returns the stack below it.
  Stack AppendValue(ParserConfig config, std::string tail, std::string& text);
  void AppendRest(ValueRest rest, size_t max_size_bytes, std::string& text);
  // Writes the terminal after `at`, of which the stack is not used.
  bool AppendTerminal(ScannerId scanner, Symbol terminal, Start& at);
  // Takes a newline on to the column.
  void AppendBlanks(int32_t column, Start& at);
  Ending Follow(const Start& start, CompletionPlanner::Plan plan);

  Recognizer& recognizer_;
  LexerPaths paths_;
  CompletionPlanner planner_;
  size_t max_value_size_bytes_ = std::string::npos;  // Values are cut there.

  // By the stack between two lexemes. A text that writes an item in its own way comes back to the
  // stack that an earlier ending passed, so only the way there is new.
  absl::flat_hash_map<Fingerprint, ValueRest> value_rests_;
  std::deque<Piece> pieces_;
};

}  // namespace lockstep::grammar
