// Reads a text byte by byte with the lexer and the parser. Not thread-safe.
//
// Where the text stands is a set of readings, each a way to have cut and parsed it so far. Every
// reading that is handed out can be completed to a sentence. Results mean nothing once budget() is
// spent.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/parser/compiled_grammar.h"
#include "grammar_service/parser/indenter.h"
#include "grammar_service/parser/scanners.h"
#include "grammar_service/parser/shifter.h"

namespace lockstep::grammar {

struct Reading {
  LexerState lexeme;  // The lexeme that is being read, which is not on the stack yet.
  ScannerId scanner;  // The one that it started in. Under a frame, the schema's terminal.
  Stack stack;
  int32_t size_bytes = 0;  // Of the lexeme so far, if its frame needs the text.

  bool is_framed() const { return stack->frame != kNoFrame; }
};
using Readings = absl::InlinedVector<Reading, 2>;

// The end of the text so far, with at least the size of each reading. Masks do without it.
using Tail = std::optional<std::string_view>;

// The ways to go on from a place.
struct Openings {
  Readings readings;  // These take the next byte. Their lexemes' ends are already accounted for.
  Stacks text_exits;  // On these the text may end, or a special token may stand.
};

class Recognizer {
 public:
  // Only sentences within `alphabet` count; it fails if there are none. `compiled` must outlive
  // the recognizer. It may take `step_count` steps.
  static absl::StatusOr<std::unique_ptr<Recognizer>> Create(const CompiledGrammar& compiled,
                                                            const ByteSet& alphabet,
                                                            int64_t step_count);

  // The empty text.
  const Readings& first() const { return first_; }

  Openings Open(const Readings& readings, Tail tail = std::nullopt);
  // Adds the part of Open that comes from ending the reading's lexeme here.
  void OpenAfterLexeme(const Reading& reading, Openings& openings, Tail tail = std::nullopt);
  // None if the byte cannot stand here.
  Readings Step(const Openings& openings, uint8_t byte);
  // The same for a special token's terminal.
  Readings StepSpecial(const Openings& openings, Symbol terminal);
  // Takes as many of the bytes as can stand here, appends them to the tail, and returns their
  // count. If one cannot, no reading is left.
  size_t Read(std::string_view bytes, Readings& readings, std::string& tail);
  bool IsSentence(const Openings& openings);
  // Whether the text may end here, or a special token may stand.
  bool CanLeaveText(const Openings& openings);
  // Whether a reading that has taken a byte can be completed.
  bool IsLive(const Reading& reading);

  // As FrameRules::IsGuess, for a reading that was made without the tail.
  bool IsGuess(const Reading& reading) {
    return reading.is_framed() && FramesOf(reading).IsGuess(reading.stack->frame, reading.lexeme);
  }
  // Readings that go on alike, of which none needs the tail before it has taken a byte.
  Readings EndKnownLexemes(const Readings& readings, std::string_view tail);
  // No reading that is made between these two calls may be used after the second.
  void BeginTrial();
  void EndTrial();

  // The reading before the first byte of a schema's value.
  Reading EnterSchema(Symbol terminal, Stack stack);
  // Ends a framed reading's lexeme, which must have an end, and starts the next.
  Reading EndFramed(const Reading& reading, Tail tail);
  // Whether a framed reading that has just ended a lexeme has a whole value.
  bool HasValue(const Reading& reading) const;
  FrameRules& FramesOf(const Reading& reading) { return *SchemaOf(reading.scanner).frames; }

  const Grammar& grammar() const { return grammar_; }
  const LalrTable& table() const { return *table_; }
  Scanners& scanners() { return *scanners_; }
  const std::vector<Symbol>& special_terminals() const { return special_terminals_; }
  Budget& budget() { return budget_; }
  Automaton& automaton() { return automaton_; }
  Shifter& shifter() { return *shifter_; }
  Indenter& indenter() { return *indenter_; }

 private:
  struct Schema {
    const LalrTable* table;
    std::unique_ptr<FrameRules> frames;
    FrameId first;
  };

  Recognizer(const CompiledGrammar& compiled, const ByteSet& alphabet);

  absl::Status Start(const CompiledGrammar& compiled, const ByteSet& alphabet);
  Reading AfterShift(Stack stack);
  bool CanShift(const Stack& stack, Symbol terminal) {
    return indenter_->CanShift(stack, terminal);
  }
  ScannerId ScannerOf(const Stack& stack) {
    return scanners_->Of(stack->state, indenter_->NewlinesOf(stack->layout));
  }
  const Schema& SchemaOf(Symbol terminal) const {
    return schemas_[grammar_.terminals[terminal].schema];
  }
  void OpenAt(const Scanners::Boundary& boundary, const Stack& stack, Openings& openings);
  void OpenAfter(const Stack& stack, Label label, TermId guard, Openings& openings);
  void MergeAlike(Readings& readings);

  const Grammar& grammar_;
  std::vector<Symbol> special_terminals_;
  std::vector<Symbol> schema_terminals_;
  Budget budget_;
  Automaton automaton_;
  // Set if the alphabet leaves a terminal without a text.
  std::optional<LalrTable> narrowed_table_;
  const LalrTable* table_ = nullptr;
  std::optional<Shifter> shifter_;
  std::optional<Indenter> indenter_;
  std::optional<Scanners> scanners_;
  std::vector<Schema> schemas_;
  Readings first_;
};

}  // namespace lockstep::grammar
