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
#include "grammar_service/parser/contextual_lexer.h"
#include "grammar_service/parser/indenter.h"
#include "grammar_service/parser/shifter.h"

namespace lockstep::grammar {

struct ParserConfig {
  LexerState lexeme;  // The lexeme that is being read, which is not on the stack yet.
  ScannerId scanner;  // The one that it started in. Under a frame, the schema's terminal.
  Stack stack;
  int32_t size_bytes = 0;  // Of the lexeme so far, if its frame needs the text.

  bool is_framed() const { return stack->frame != kNoFrame; }
};
using ParserConfigs = absl::InlinedVector<ParserConfig, 2>;

// The end of the text so far, with at least the size of each reading. Masks do without it.
using Tail = std::optional<std::string_view>;

// The ways to go on from a place.
struct Continuations {
  ParserConfigs
      configs;        // These take the next byte. Their lexemes' ends are already accounted for.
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
  const ParserConfigs& first() const { return first_; }

  Continuations FindContinuations(const ParserConfigs& configs, Tail tail = std::nullopt);
  // Adds the part of Open that comes from ending the reading's lexeme here.
  void ContinueAfterLexeme(const ParserConfig& config, Continuations& continuations,
                           Tail tail = std::nullopt);
  // None if the byte cannot stand here.
  ParserConfigs Step(const Continuations& continuations, uint8_t byte);
  // The same for a special token's terminal.
  ParserConfigs StepSpecial(const Continuations& continuations, Symbol terminal);
  // Takes as many of the bytes as can stand here, appends them to the tail, and returns their
  // count. If one cannot, no reading is left.
  size_t Read(std::string_view bytes, ParserConfigs& configs, std::string& tail);
  bool IsComplete(const Continuations& continuations);
  // Whether the text may end here, or a special token may stand.
  bool CanLeaveText(const Continuations& continuations);
  // Whether a reading that has taken a byte can be completed.
  bool IsLive(const ParserConfig& config);

  // As FrameRules::IsApproximate, for a reading that was made without the tail.
  bool IsApproximate(const ParserConfig& config) {
    return config.is_framed() && FramesOf(config).IsApproximate(config.stack->frame, config.lexeme);
  }
  // Readings that go on alike, of which none needs the tail before it has taken a byte.
  ParserConfigs EndKnownLexemes(const ParserConfigs& configs, std::string_view tail);
  // No reading that is made between these two calls may be used after the second.
  void BeginTrial();
  void EndTrial();

  // The reading before the first byte of a schema's value.
  ParserConfig EnterSchema(Symbol terminal, Stack stack);
  // Ends a framed reading's lexeme, which must have an end, and starts the next.
  ParserConfig EndFramed(const ParserConfig& config, Tail tail);
  // Whether a framed reading that has just ended a lexeme has a whole value.
  bool HasValue(const ParserConfig& config) const;
  FrameRules& FramesOf(const ParserConfig& config) { return *SchemaOf(config.scanner).frames; }

  const Grammar& grammar() const { return grammar_; }
  const LalrTable& table() const { return *table_; }
  ContextualLexer& contextual_lexer() { return *contextual_lexer_; }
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
  ParserConfig AfterShift(Stack stack);
  bool CanShift(const Stack& stack, Symbol terminal) {
    return indenter_->CanShift(stack, terminal);
  }
  ScannerId ScannerOf(const Stack& stack) {
    return contextual_lexer_->Of(stack->state, indenter_->NewlinesOf(stack->layout));
  }
  const Schema& SchemaOf(Symbol terminal) const {
    return schemas_[grammar_.terminals[terminal].schema];
  }
  void ContinueAtBoundary(const ContextualLexer::Boundary& boundary, const Stack& stack,
                          Continuations& continuations);
  void ContinueAfterShift(const Stack& stack, Label label, TermId guard,
                          Continuations& continuations);
  void MergeEquivalent(ParserConfigs& configs);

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
  std::optional<ContextualLexer> contextual_lexer_;
  std::vector<Schema> schemas_;
  ParserConfigs first_;
};

}  // namespace lockstep::grammar
