// Runs the lexer and the parser together over a text, one byte at a time. Not thread-safe.
//
// The state after a text is a set of parser configurations, one for each way to have lexed and
// parsed it. Reading a byte has two phases:
//
// 1. FindContinuations lists where the next byte could go. Each current lexeme may continue. If it
//    may also end here, its terminal is shifted and a new lexeme starts.
// 2. Step feeds the byte to each of those lexemes, and keeps the configurations that are still
//    live.
//
// After `[12` in a list of numbers, for example, one continuation is still inside the number, and
// another has shifted it and expects `,` or `]`.
//
// The invariant is that every configuration returned can be extended to a complete output. So a
// text is a valid prefix exactly when it has a configuration. Once budget() is spent, results are
// meaningless.

#pragma once

#include <array>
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
#include "grammar_service/regex/fingerprint_map.h"

namespace lockstep::grammar {

struct ParserConfig {
  LexerState lexeme;  // The state of the current lexeme, which is not on the stack yet.
  ScannerId scanner;  // The lexeme's set of candidates. Inside a schema, the schema's terminal.
  Stack stack;
  int32_t size_bytes = 0;   // The size of the lexeme so far, if its frame needs the text.
  int32_t token_count = 0;  // The tokens that have ended in the lexeme, if it has a token limit.

  bool is_framed() const { return stack->frame != kNoFrame; }
};
using ParserConfigs = absl::InlinedVector<ParserConfig, 2>;

// The last bytes of the text, at least `size_bytes` of them for each configuration. It is absent
// while a mask is computed: see FrameRules.
using Tail = std::optional<std::string_view>;

// The ways in which a text can continue.
struct Continuations {
  ParserConfigs
      configs;        // Only to be stepped. The ends of their lexemes have been handled already.
  Stacks text_exits;  // The stacks on which the end or a special token could come next.
};

// What follows a lexeme inside a schema's value.
struct FramedEnd {
  ParserConfig next;      // Before the next lexeme's first byte.
  int64_t lowest_height;  // Of the stack nodes that it depends on.
  bool has_value;
  bool may_be_approximate;
  // The first few ends that have followed this one, each with the only label of its lexeme.
  mutable std::array<std::pair<Label, const FramedEnd*>, 2> successors = {};
};

class Recognizer {
 public:
  // Only outputs made of bytes in `alphabet` count, and it fails if there are none. `compiled` must
  // outlive the recognizer. Creating it may take up to `step_count` steps.
  static absl::StatusOr<std::unique_ptr<Recognizer>> Create(const CompiledGrammar& compiled,
                                                            const ByteSet& alphabet,
                                                            int64_t step_count);

  // The configurations for the empty text.
  const ParserConfigs& first() const { return first_; }

  Continuations FindContinuations(const ParserConfigs& configs, Tail tail = std::nullopt);
  // Adds only the continuations in which the configuration's lexeme ends here.
  void ContinueAfterLexeme(const ParserConfig& config, Continuations& continuations,
                           Tail tail = std::nullopt);
  // A superset of the first bytes of those continuations. It does not depend on the stack.
  ByteSet BytesAfterLexeme(const ParserConfig& config);
  // Returns the configurations after the byte, or none if it is not allowed.
  ParserConfigs Step(const Continuations& continuations, uint8_t byte) {
    return Step(continuations.configs, byte);
  }
  // The same, if each configuration's lexeme is to go on.
  ParserConfigs Step(const ParserConfigs& continuing, uint8_t byte);
  // The same for a special token's terminal.
  ParserConfigs StepSpecial(const Continuations& continuations, Symbol terminal);
  // Reads bytes up to the first that is not allowed, appends them to `tail`, and returns their
  // count. If a byte is not allowed, `configs` is left empty.
  size_t Read(std::string_view bytes, ParserConfigs& configs, std::string& tail);
  bool IsComplete(const Continuations& continuations);
  // Whether the text may end here, or a special token may stand.
  bool CanLeaveText(const Continuations& continuations);
  // Whether a configuration can be completed, which is when the parser can shift some terminal that
  // its lexeme can still become. The lexeme must have at least one byte.
  bool IsLive(const ParserConfig& config);

  // Applies FrameRules::IsApproximate to a configuration that was computed without the tail.
  bool IsApproximate(const ParserConfig& config) {
    return config.is_framed() && FramesOf(config).IsApproximate(config.stack->frame, config.lexeme);
  }
  // Returns equivalent configurations in which any lexeme that can end here and needs its text has
  // been ended. A mask then needs no tail for its first byte.
  ParserConfigs EndKnownLexemes(const ParserConfigs& configs, std::string_view tail);
  // A configuration made between these two calls must not be used after the second.
  void BeginTrial();
  void EndTrial();

  // Returns the configuration before the first byte of a schema's value.
  ParserConfig EnterSchema(Symbol terminal, Stack stack);
  // Ends a lexeme inside a schema's value and starts the next. The lexeme must be able to end here.
  ParserConfig EndFramed(const ParserConfig& config, Tail tail);
  // The same without the text, for a lexeme that has matched `ends`. A mask's walk and the text's
  // next tokens ask for the same ends many times, so the result is kept until TrimCache.
  const FramedEnd& CachedEnd(const ParserConfig& config, std::span<const LexemeEnd> ends);
  // The same, for the lexeme after `start`.
  const FramedEnd& CachedEnd(const FramedEnd& start, std::span<const LexemeEnd> ends);
  void TrimCache();
  size_t cache_size_bytes() const;
  // Adds the continuations outside the schema, for a result of EndFramed that has its value.
  void ContinueAfterValue(const ParserConfig& config, Continuations& continuations);
  // Whether the schema's value is complete, for a result of EndFramed.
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
  ParserConfig ShiftFramed(const ParserConfig& config, std::span<const LexemeEnd> ends, Tail text);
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
  // A smaller table, set if some terminal cannot be written in the alphabet.
  std::optional<LalrTable> narrowed_table_;
  const LalrTable* table_ = nullptr;
  std::optional<Shifter> shifter_;
  std::optional<Indenter> indenter_;
  std::optional<ContextualLexer> contextual_lexer_;
  std::vector<Schema> schemas_;
  ParserConfigs first_;
  bool is_in_trial_ = false;
  // By the stack, its height, the schema and the ends' labels.
  FingerprintMap<const FramedEnd*> end_index_;
  StableVector<FramedEnd> framed_ends_;
};

}  // namespace lockstep::grammar
