#include "grammar_service/parser/recognizer.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace lockstep::grammar {
namespace {

constexpr size_t kMaxKeptEndCount = 128;
// More than an end costs in time, so that the step limit also bounds a walk's memory.
constexpr int kStepsPerKeptEnd = 32;

absl::Status NoWritableText() {
  return InvalidArgument("the vocabulary can spell no text that meets the constraint");
}

}  // namespace

Recognizer::Recognizer(const CompiledGrammar& compiled, const ByteSet& alphabet)
    : grammar_(compiled.grammar()),
      budget_({"max_match_steps", compiled.limits().max_match_steps},
              {"max_lexer_bytes", compiled.limits().max_lexer_bytes}),
      automaton_(compiled.terms(), alphabet, budget_) {
  const std::vector<Terminal>& terminals = compiled.grammar().terminals;
  for (size_t i = 0; i < terminals.size(); ++i) {
    if (terminals[i].kind == Terminal::Kind::kSpecialToken) special_terminals_.push_back(i);
    if (terminals[i].kind == Terminal::Kind::kSchema) schema_terminals_.push_back(i);
  }
}

absl::StatusOr<std::unique_ptr<Recognizer>> Recognizer::Create(const CompiledGrammar& compiled,
                                                               const ByteSet& alphabet,
                                                               int64_t step_count) {
  std::unique_ptr<Recognizer> recognizer(new Recognizer(compiled, alphabet));
  recognizer->budget_.Renew({step_count, compiled.limits().max_lexer_bytes});
  const absl::Status started = recognizer->Start(compiled, alphabet);
  RETURN_IF_ERROR(recognizer->budget_.status());
  RETURN_IF_ERROR(started);
  return recognizer;
}

absl::Status Recognizer::Start(const CompiledGrammar& compiled, const ByteSet& alphabet) {
  for (const auto& source : compiled.schemas()) {
    std::unique_ptr<FrameRules> frames = source->Bind(automaton_);
    const FrameId first = frames->First();
    schemas_.push_back({&source->table(), std::move(frames), first});
  }
  if (alphabet != ByteSet::All()) {
    Grammar narrowed = grammar_;
    std::vector<bool> is_empty = FindEmptyTerminals(narrowed, automaton_);
    for (const Symbol terminal : schema_terminals_)
      is_empty[terminal] = SchemaOf(terminal).first == kNoFrame;
    if (!narrowed.Prune(is_empty)) return NoWritableText();
    if (narrowed.rules.size() != grammar_.rules.size()) {
      ASSIGN_OR_RETURN(narrowed_table_,
                       LalrTable::Build(narrowed, compiled.limits().max_parser_states, budget_));
    }
  }
  table_ = narrowed_table_ ? &*narrowed_table_ : &compiled.table();
  shifter_.emplace(*table_, budget_);
  indenter_.emplace(grammar_, *shifter_, budget_);
  contextual_lexer_.emplace(grammar_, *table_, automaton_);
  first_ = {AfterShift(Push(nullptr, kFirstParserState))};
  return absl::OkStatus();
}

ParserConfig Recognizer::AfterShift(Stack stack) {
  return {automaton_.lexer.Finished(kShiftedLabel), ScannerOf(stack), std::move(stack)};
}

Continuations Recognizer::FindContinuations(const ParserConfigs& configs, Tail tail) {
  Continuations continuations;
  for (const ParserConfig& config : configs) {
    if (!automaton_.lexer.candidates(config.lexeme).empty())
      continuations.configs.push_back(config);
    ContinueAfterLexeme(config, continuations, tail);
  }
  MergeEquivalent(continuations.configs);
  return continuations;
}

void Recognizer::ContinueAtBoundary(const ContextualLexer::Boundary& boundary, const Stack& stack,
                                    Continuations& continuations) {
  for (const auto& [scanner, state, relaxed] : boundary.starts) {
    if (relaxed == kEndOfText || CanShift(stack, relaxed))
      continuations.configs.push_back({state, scanner, stack});
  }
  if (!boundary.may_leave_text) return;
  continuations.text_exits.push_back(stack);
  const std::vector<Symbol>& row = (*table_)[stack->state].row;
  for (const Symbol terminal : schema_terminals_) {
    if (std::ranges::binary_search(row, terminal) && CanShift(stack, terminal))
      continuations.configs.push_back(EnterSchema(terminal, stack));
  }
}

void Recognizer::ContinueAfterShift(const Stack& stack, Label label, TermId guard,
                                    Continuations& continuations) {
  for (const Stack& shifted : indenter_->ShiftLexeme(stack, label)) {
    ContinueAtBoundary(contextual_lexer_->AfterTerminal(ScannerOf(shifted), guard), shifted,
                       continuations);
  }
}

void Recognizer::ContinueAfterLexeme(const ParserConfig& config, Continuations& continuations,
                                     Tail tail) {
  const Stack& stack = config.stack;
  const std::span<const LexemeEnd> ends = automaton_.lexer.ends(config.lexeme);
  if (config.is_framed()) {
    // With the budget spent, the lexer state may be wrong, and the frames do not check it.
    if (ends.empty() || budget_.spent()) return;
    ParserConfig next = EndFramed(config, tail);
    if (HasValue(next)) ContinueAfterValue(next, continuations);
    if (next.lexeme != kDeadState) continuations.configs.push_back(std::move(next));
    return;
  }
  for (const auto& [label, guard] : ends) {
    if (label == kIgnoredLabel) {
      ContinueAtBoundary(contextual_lexer_->AfterIgnored(config.scanner, guard), stack,
                         continuations);
    } else if (label == kShiftedLabel) {
      ContinueAtBoundary(contextual_lexer_->AfterTerminal(config.scanner, guard), stack,
                         continuations);
    } else {
      ContinueAfterShift(stack, label, guard, continuations);
    }
  }
}

ByteSet Recognizer::BytesAfterLexeme(const ParserConfig& config) {
  ByteSet bytes;
  for (const LexemeEnd& end : automaton_.lexer.ends(config.lexeme))
    bytes |= config.is_framed() ? ByteSet::All() : contextual_lexer_->NextBytesAfter(end);
  return bytes;
}

ParserConfig Recognizer::EnterSchema(Symbol terminal, Stack stack) {
  const Schema& schema = SchemaOf(terminal);
  return {schema.frames->Lexemes(schema.first), terminal,
          Push(std::move(stack), kFirstParserState, schema.first)};
}

void Recognizer::ContinueAfterValue(const ParserConfig& config, Continuations& continuations) {
  ContinueAfterShift(shifter_->BelowFrames(config.stack), config.scanner, kAnyText, continuations);
}

ParserConfig Recognizer::EndFramed(const ParserConfig& config, Tail tail) {
  const std::span<const LexemeEnd> ends = automaton_.lexer.ends(config.lexeme);
  if (tail) tail->remove_prefix(tail->size() - config.size_bytes);
  const bool reads_text =
      tail && config.size_bytes > 0 && FramesOf(config).ReadsText(config.stack->frame, ends);
  if (reads_text || is_in_trial_ || framed_ends_.size() >= kMaxKeptEndCount)
    return ShiftFramed(config, ends, tail);
  return CachedEnd(config, ends).next;
}

const FramedEnd& Recognizer::CachedEnd(const ParserConfig& config,
                                       std::span<const LexemeEnd> ends) {
  Fingerprinter key;
  key.Add(config.stack->fingerprint, config.stack->height, config.scanner);
  for (const LexemeEnd& end : ends) key.Add(end.label);
  const FramedEnd*& known = end_index_[key.Finish()];
  if (known == nullptr) {
    budget_.Spend(kStepsPerKeptEnd);
    FramedEnd& end = framed_ends_.emplace_back();
    end.lowest_height =
        shifter_->HeightReadBy([&] { end.next = ShiftFramed(config, ends, std::nullopt); });
    end.has_value = HasValue(end.next);
    end.may_be_approximate = FramesOf(config).MayBeApproximate(end.next.stack->frame);
    known = &end;
  }
  shifter_->NoteRead(known->lowest_height);
  return *known;
}

const FramedEnd& Recognizer::CachedEnd(const FramedEnd& start, std::span<const LexemeEnd> ends) {
  if (ends.size() > 1) return CachedEnd(start.next, ends);
  for (auto& [label, end] : start.successors) {
    if (end == nullptr) {
      label = ends[0].label;
      return *(end = &CachedEnd(start.next, ends));
    }
    if (label != ends[0].label) continue;
    shifter_->NoteRead(end->lowest_height);
    return *end;
  }
  return CachedEnd(start.next, ends);
}

void Recognizer::TrimCache() {
  if (framed_ends_.size() < kMaxKeptEndCount && !budget_.spent()) return;
  end_index_.clear();
  framed_ends_.Truncate(0);
}

size_t Recognizer::cache_size_bytes() const {
  return framed_ends_.size() * (sizeof(FramedEnd) + sizeof(StackNode) + 3 * sizeof(Fingerprint));
}

ParserConfig Recognizer::ShiftFramed(const ParserConfig& config, std::span<const LexemeEnd> ends,
                                     Tail text) {
  const Schema& schema = SchemaOf(config.scanner);
  const FrameRules::Move move = schema.frames->Shift(config.stack->frame, ends, text);
  Stack shifted = shifter_->ShiftFramed(config.stack, move, *schema.frames, *schema.table);
  return {budget_.spent() ? kDeadState : schema.frames->Lexemes(shifted->frame), config.scanner,
          std::move(shifted)};
}

bool Recognizer::HasValue(const ParserConfig& config) const {
  const std::vector<Symbol>& row = (*SchemaOf(config.scanner).table)[config.stack->state].row;
  return !row.empty() && row[0] == kEndOfText;
}

ParserConfigs Recognizer::EndKnownLexemes(const ParserConfigs& configs, std::string_view tail) {
  Lexer& lexer = automaton_.lexer;
  ParserConfigs ended;
  for (const ParserConfig& config : configs) {
    ended.push_back(config);
    if (config.size_bytes == 0 || lexer.ends(config.lexeme).empty()) continue;
    ParserConfig next = EndFramed(config, tail);
    if (HasValue(next)) continue;  // The lexeme was a closing bracket, whose text is not needed.
    ended.back().lexeme = lexer.Start(Lexer::Mode::kAnyMatch, lexer.candidates(config.lexeme));
    if (ended.back().lexeme == kDeadState) ended.pop_back();
    ended.push_back(std::move(next));
  }
  return ended;
}

void Recognizer::BeginTrial() {
  is_in_trial_ = true;
  for (const Schema& schema : schemas_) schema.frames->BeginTrial();
}

void Recognizer::EndTrial() {
  is_in_trial_ = false;
  for (const Schema& schema : schemas_) schema.frames->EndTrial();
}

ParserConfigs Recognizer::Step(const ParserConfigs& continuing, uint8_t byte) {
  ParserConfigs configs;
  budget_.Spend(continuing.size());
  for (const ParserConfig& from : continuing) {
    const LexerState lexeme = automaton_.lexer.Step(from.lexeme, byte);
    if (lexeme == kDeadState) continue;
    ParserConfig& next = configs.emplace_back(ParserConfig{lexeme, from.scanner, from.stack});
    next.token_count = from.token_count;
    if (next.is_framed() && FramesOf(next).NeedsText(next.stack->frame))
      next.size_bytes = from.size_bytes + 1;
    if (!IsLive(next)) configs.pop_back();
  }
  MergeEquivalent(configs);
  return configs;
}

size_t Recognizer::Read(std::string_view bytes, ParserConfigs& configs, std::string& tail) {
  size_t size_bytes = 0;
  while (size_bytes < bytes.size() && budget_.Spend()) {
    std::string_view rest = bytes.substr(size_bytes);
    ParserConfig* only = configs.size() == 1 && configs[0].is_framed() ? configs.data() : nullptr;
    const LexerState next = only != nullptr && automaton_.lexer.ends(only->lexeme).empty()
                                ? automaton_.lexer.StepWithinLexeme(only->lexeme, rest)
                                : kDeadState;
    size_t count = 1;
    if (next != kDeadState) {
      count = bytes.size() - size_bytes - rest.size();
      only->lexeme = next;
      if (only->size_bytes > 0) only->size_bytes += static_cast<int32_t>(count);
    } else {
      configs = Step(FindContinuations(configs, tail), bytes[size_bytes]);
      shifter_->ClearCache();
      if (configs.empty()) break;
    }
    tail += bytes.substr(size_bytes, count);
    size_bytes += count;
  }
  return size_bytes;
}

ParserConfigs Recognizer::StepSpecial(const Continuations& continuations, Symbol terminal) {
  ParserConfigs configs;
  for (const Stack& stack : continuations.text_exits) {
    for (const Stack& shifted : indenter_->Shift(stack, terminal)) {
      configs.push_back(AfterShift(shifted));
    }
  }
  MergeEquivalent(configs);
  return configs;
}

bool Recognizer::IsComplete(const Continuations& continuations) {
  return std::ranges::any_of(continuations.text_exits,
                             [&](const Stack& stack) { return CanShift(stack, kEndOfText); });
}

bool Recognizer::CanLeaveText(const Continuations& continuations) {
  return IsComplete(continuations) || std::ranges::any_of(special_terminals_, [&](Symbol terminal) {
           return !StepSpecial(continuations, terminal).empty();
         });
}

bool Recognizer::IsLive(const ParserConfig& config) {
  if (config.is_framed()) return true;
  const auto can_shift = [&](Symbol terminal) { return CanShift(config.stack, terminal); };
  const auto ends = automaton_.reachable_ends.Members(automaton_.reachable_ends.Of(config.lexeme));
  return std::ranges::any_of(ends, [&](const LexemeEnd& end) {
    if (end.label != kIgnoredLabel) return can_shift(end.label);
    return std::ranges::any_of(contextual_lexer_->Writable(config.scanner, end.guard), can_shift);
  });
}

// Merges the configurations that differ only below their top stack nodes, which bounds their
// number.
void Recognizer::MergeEquivalent(ParserConfigs& configs) {
  if (configs.size() < 2) return;
  const auto key = [](const ParserConfig& config) {
    // A framed stack has one path, so it merges only with its equal.
    return std::tuple(config.lexeme, config.scanner, config.stack->state, config.stack->layout,
                      config.size_bytes,
                      config.is_framed() ? config.stack->fingerprint : Fingerprint());
  };
  std::ranges::sort(configs, {}, key);
  size_t last = 0;
  for (size_t i = 1; i < configs.size(); ++i) {
    if (key(configs[i]) == key(configs[last])) {
      configs[last].stack = Merge(configs[last].stack, configs[i].stack);
      // The lexeme that has used fewer tokens allows all that the other does.
      configs[last].token_count = std::min(configs[last].token_count, configs[i].token_count);
      budget_.Spend(5 + 2 * configs[last].stack->parents.size());
    } else if (++last != i) {
      configs[last] = std::move(configs[i]);
    }
  }
  configs.resize(last + 1);
}

}  // namespace lockstep::grammar
