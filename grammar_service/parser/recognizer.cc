#include "grammar_service/parser/recognizer.h"

#include <algorithm>
#include <tuple>
#include <utility>

namespace lockstep::grammar {
namespace {

absl::Status Unspellable() {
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
    if (!narrowed.Prune(is_empty)) return Unspellable();
    if (narrowed.rules.size() != grammar_.rules.size()) {
      ASSIGN_OR_RETURN(narrowed_table_,
                       LalrTable::Build(narrowed, compiled.limits().max_parser_states, budget_));
    }
  }
  table_ = narrowed_table_ ? &*narrowed_table_ : &compiled.table();
  shifter_.emplace(*table_, budget_);
  indenter_.emplace(grammar_, *shifter_, budget_);
  scanners_.emplace(grammar_, *table_, automaton_);
  first_ = {AfterShift(Push(nullptr, kFirstParserState))};
  return absl::OkStatus();
}

Reading Recognizer::AfterShift(Stack stack) {
  return {automaton_.lexer.Finished(kShiftedLabel), ScannerOf(stack), std::move(stack)};
}

Openings Recognizer::Open(const Readings& readings, Tail tail) {
  Openings openings;
  for (const Reading& reading : readings) {
    if (!automaton_.lexer.candidates(reading.lexeme).empty()) openings.readings.push_back(reading);
    OpenAfterLexeme(reading, openings, tail);
  }
  MergeAlike(openings.readings);
  return openings;
}

void Recognizer::OpenAt(const Scanners::Boundary& boundary, const Stack& stack,
                        Openings& openings) {
  for (const auto& [scanner, state, relaxed] : boundary.starts) {
    if (relaxed == kEndOfText || CanShift(stack, relaxed))
      openings.readings.push_back({state, scanner, stack});
  }
  if (!boundary.may_leave_text) return;
  openings.text_exits.push_back(stack);
  const std::vector<Symbol>& row = (*table_)[stack->state].row;
  for (const Symbol terminal : schema_terminals_) {
    if (std::ranges::binary_search(row, terminal) && CanShift(stack, terminal))
      openings.readings.push_back(EnterSchema(terminal, stack));
  }
}

void Recognizer::OpenAfter(const Stack& stack, Label label, TermId guard, Openings& openings) {
  for (const Stack& shifted : indenter_->ShiftLexeme(stack, label)) {
    OpenAt(scanners_->AfterTerminal(ScannerOf(shifted), guard), shifted, openings);
  }
}

void Recognizer::OpenAfterLexeme(const Reading& reading, Openings& openings, Tail tail) {
  const Stack& stack = reading.stack;
  const std::span<const LexemeEnd> ends = automaton_.lexer.ends(reading.lexeme);
  if (reading.is_framed()) {
    // The frames trust the lexer states that they are given.
    if (ends.empty() || budget_.spent()) return;
    Reading next = EndFramed(reading, tail);
    if (HasValue(next))
      OpenAfter(shifter_->BelowFrames(next.stack), reading.scanner, kAnyText, openings);
    if (next.lexeme != kDeadState) openings.readings.push_back(std::move(next));
    return;
  }
  for (const auto& [label, guard] : ends) {
    if (label == kIgnoredLabel) {
      OpenAt(scanners_->AfterIgnored(reading.scanner, guard), stack, openings);
    } else if (label == kShiftedLabel) {
      OpenAt(scanners_->AfterTerminal(reading.scanner, guard), stack, openings);
    } else {
      OpenAfter(stack, label, guard, openings);
    }
  }
}

Reading Recognizer::EnterSchema(Symbol terminal, Stack stack) {
  const Schema& schema = SchemaOf(terminal);
  return {schema.frames->Lexemes(schema.first), terminal,
          Push(std::move(stack), kFirstParserState, schema.first)};
}

Reading Recognizer::EndFramed(const Reading& reading, Tail tail) {
  const Schema& schema = SchemaOf(reading.scanner);
  if (tail) tail->remove_prefix(tail->size() - reading.size_bytes);
  const FrameRules::Move move =
      schema.frames->Shift(reading.stack->frame, automaton_.lexer.ends(reading.lexeme), tail);
  Stack shifted = shifter_->ShiftFramed(reading.stack, move, *schema.frames, *schema.table);
  return {budget_.spent() ? kDeadState : schema.frames->Lexemes(shifted->frame), reading.scanner,
          std::move(shifted)};
}

bool Recognizer::HasValue(const Reading& reading) const {
  const std::vector<Symbol>& row = (*SchemaOf(reading.scanner).table)[reading.stack->state].row;
  return !row.empty() && row[0] == kEndOfText;
}

Readings Recognizer::EndKnownLexemes(const Readings& readings, std::string_view tail) {
  Lexer& lexer = automaton_.lexer;
  Readings ended;
  for (const Reading& reading : readings) {
    ended.push_back(reading);
    if (reading.size_bytes == 0 || lexer.ends(reading.lexeme).empty()) continue;
    Reading next = EndFramed(reading, tail);
    if (HasValue(next)) continue;  // After a closing mark, whose text nothing reads.
    ended.back().lexeme = lexer.Start(Lexer::Mode::kAnyMatch, lexer.candidates(reading.lexeme));
    if (ended.back().lexeme == kDeadState) ended.pop_back();
    ended.push_back(std::move(next));
  }
  return ended;
}

void Recognizer::BeginTrial() {
  for (const Schema& schema : schemas_) schema.frames->BeginTrial();
}

void Recognizer::EndTrial() {
  for (const Schema& schema : schemas_) schema.frames->EndTrial();
}

Readings Recognizer::Step(const Openings& openings, uint8_t byte) {
  Readings readings;
  budget_.Spend(openings.readings.size());
  for (const Reading& from : openings.readings) {
    const LexerState lexeme = automaton_.lexer.Step(from.lexeme, byte);
    if (lexeme == kDeadState) continue;
    Reading& next = readings.emplace_back(Reading{lexeme, from.scanner, from.stack});
    if (next.is_framed() && FramesOf(next).NeedsText(next.stack->frame))
      next.size_bytes = from.size_bytes + 1;
    if (!IsLive(next)) readings.pop_back();
  }
  MergeAlike(readings);
  return readings;
}

size_t Recognizer::Read(std::string_view bytes, Readings& readings, std::string& tail) {
  size_t size_bytes = 0;
  for (; size_bytes < bytes.size() && budget_.Spend(); ++size_bytes) {
    const uint8_t byte = bytes[size_bytes];
    Reading* only = readings.size() == 1 && readings[0].is_framed() ? readings.data() : nullptr;
    if (only != nullptr && automaton_.lexer.ends(only->lexeme).empty()) {
      only->lexeme = automaton_.lexer.Step(only->lexeme, byte);
      if (only->size_bytes > 0) ++only->size_bytes;
      if (only->lexeme == kDeadState) readings.clear();
    } else {
      readings = Step(Open(readings, tail), byte);
      shifter_->Forget();
    }
    if (readings.empty()) break;
    tail += static_cast<char>(byte);
  }
  return size_bytes;
}

Readings Recognizer::StepSpecial(const Openings& openings, Symbol terminal) {
  Readings readings;
  for (const Stack& stack : openings.text_exits) {
    for (const Stack& shifted : indenter_->Shift(stack, terminal)) {
      readings.push_back(AfterShift(shifted));
    }
  }
  MergeAlike(readings);
  return readings;
}

bool Recognizer::IsSentence(const Openings& openings) {
  return std::ranges::any_of(openings.text_exits,
                             [&](const Stack& stack) { return CanShift(stack, kEndOfText); });
}

bool Recognizer::CanLeaveText(const Openings& openings) {
  return IsSentence(openings) || std::ranges::any_of(special_terminals_, [&](Symbol terminal) {
           return !StepSpecial(openings, terminal).empty();
         });
}

bool Recognizer::IsLive(const Reading& reading) {
  if (reading.is_framed()) return true;
  const auto can_shift = [&](Symbol terminal) { return CanShift(reading.stack, terminal); };
  const auto ends = automaton_.outcomes.Members(automaton_.outcomes.Of(reading.lexeme));
  return std::ranges::any_of(ends, [&](const LexemeEnd& end) {
    if (end.label != kIgnoredLabel) return can_shift(end.label);
    return std::ranges::any_of(scanners_->Writable(reading.scanner, end.guard), can_shift);
  });
}

// Readings that differ only below their top nodes become one, which bounds their number.
void Recognizer::MergeAlike(Readings& readings) {
  if (readings.size() < 2) return;
  const auto key = [](const Reading& reading) {
    // A framed stack has one path, so it merges only with its equal.
    return std::tuple(reading.lexeme, reading.scanner, reading.stack->state, reading.stack->layout,
                      reading.size_bytes,
                      reading.is_framed() ? reading.stack->fingerprint : Fingerprint());
  };
  std::ranges::sort(readings, {}, key);
  size_t last = 0;
  for (size_t i = 1; i < readings.size(); ++i) {
    if (key(readings[i]) == key(readings[last])) {
      readings[last].stack = Merge(readings[last].stack, readings[i].stack);
      budget_.Spend(5 + 2 * readings[last].stack->parents.size());
    } else if (++last != i) {
      readings[last] = std::move(readings[i]);
    }
  }
  readings.resize(last + 1);
}

}  // namespace lockstep::grammar
