#include "grammar_service/schema/frames.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "grammar_service/schema/hurrier.h"

namespace lockstep::grammar {
namespace {

using Text = std::optional<std::string_view>;

// `ends` are sorted.
bool HasLabel(std::span<const LexemeEnd> ends, Label label) {
  return std::ranges::binary_search(ends, label, {}, &LexemeEnd::label);
}

class SchemaRules : public FrameRules {
 public:
  SchemaRules(const NormalForm& form, const Viability::Costs& existence,
              const CompileOptions& options, Padding padding, Automaton& automaton)
      : form_(form),
        padding_(padding),
        automaton_(automaton),
        lexemes_(form, options, automaton),
        viability_(form, lexemes_, automaton, Viability::Measure::kExistence,
                   lexemes_.spells_everything() ? &existence : nullptr),
        frames_(automaton.budget),
        distinctness_(form, lexemes_, viability_, automaton.budget),
        offers_(form, options, automaton, lexemes_, viability_, distinctness_) {}

  FrameId First() override {
    if (!viability_.HasValue(kRootValue)) return kNoFrame;
    return frames_.Intern({padding_ == Padding::kAllowed ? Phase::kLeadingSpace : Phase::kValue,
                           {{.shape = kWholeText, .value = kRootValue}}});
  }

  LexerState Lexemes(FrameId id) override {
    Frame& frame = frames_[id];
    if (frame.lexemes) return *frame.lexemes;
    std::vector<TermId> terms = offers_.List(frame);
    std::ranges::sort(terms);
    terms.erase(std::unique(terms.begin(), terms.end()), terms.end());
    std::vector<Lexer::Candidate> candidates;
    candidates.reserve(terms.size());
    for (const TermId term : terms) candidates.push_back({term, term});
    const LexerState start = automaton_.lexer.Start(Lexer::Mode::kAnyMatch, candidates);
    frame.needs_text =
        frame.phase != Phase::kColon && frame.phase != Phase::kComma &&
        (frame.memory.is_recorded || std::ranges::any_of(frame.live, [&](const Progress& progress) {
           return offers_.IsUnique(progress) ||
                  (frame.phase != Phase::kValue && HasOtherKeys(progress));
         }));
    if (!automaton_.budget.spent()) frame.lexemes = start;
    return start;
  }

  bool NeedsText(FrameId id) override { return frames_[id].needs_text; }

  Move Shift(FrameId id, std::span<const LexemeEnd> ends, Text text) override {
    const Frame& frame = frames_[id];
    const JsonTerminal terminal = offers_.TerminalOf(frame, ends[0].label);
    const auto is_computed = [&](const LexemeEnd& end) {
      return automaton_.terms[end.label].kind == TermKind::kMachine;
    };
    const bool reads_text =
        terminal == kScalar || (terminal == kKey && std::ranges::any_of(ends, is_computed));
    if (!reads_text || !frame.needs_text) text.reset();
    automaton_.holds_text |= text.has_value();
    Fingerprinter fingerprinter;
    fingerprinter.Add(id, ends.size());
    for (const LexemeEnd& end : ends) fingerprinter.Add(end.label);
    if (text) fingerprinter.Add(Fingerprint::OfText(*text));
    return {terminal,
            Remembered(fingerprinter.Finish(), [&] { return After(frame, terminal, ends, text); })};
  }

  FrameId Close(FrameId outer, FrameId inner) override {
    return Remembered(Fingerprinter().Add(outer, 0, inner).Finish(),
                      [&] { return AfterContainer(frames_[outer], frames_[inner]); });
  }

  bool IsGuess(FrameId id, LexerState lexeme) override {
    if (automaton_.budget.spent()) return false;
    const Frame& frame = frames_[id];
    const Memory& memory = frame.memory;
    if (memory.is_guess || (!memory.lacks_member && !memory.lacks_record)) return memory.is_guess;
    if (frame.phase == Phase::kComma) {
      const std::span<const Lexer::Candidate> candidates = automaton_.lexer.candidates(lexeme);
      const Label label =
          candidates.empty() ? automaton_.lexer.ends(lexeme)[0].label : candidates[0].label;
      if (offers_.TerminalOf(frame, label) != kComma) return MayCloseAsRival(frame);
      if (!memory.lacks_member) return false;
      id = frames_.Intern(AfterComma(frame));
      return IsGuess(id, Lexemes(id));
    }
    const bool may_repeat =
        memory.lacks_member && (frame.phase == Phase::kKey ||
                                (frame.phase == Phase::kValue && !offers_.IsObject(frame.live[0])));
    return may_repeat && std::ranges::none_of(automaton_.lexer.candidates(lexeme),
                                              [&](const Lexer::Candidate& candidate) {
                                                return lexemes_.IsPlural(candidate.term);
                                              });
  }

  void BeginTrial() override { frames_.BeginTrial(); }
  void EndTrial() override { frames_.EndTrial(); }

  std::string Hurry(const StackNode& top, LexerState lexeme) override {
    return hurrier_.Hurry(top, lexeme);
  }

 private:
  template <typename Make>
  FrameId Remembered(const Fingerprint& key, Make make) {
    if (const auto known = moves_.find(key); known != moves_.end()) return known->second;
    const FrameId id = frames_.Intern(make());
    if (!frames_.in_trial() && !automaton_.budget.spent()) {
      automaton_.budget.Allocate(3 * sizeof(key));
      moves_[key] = id;
    }
    return id;
  }

  bool HasOtherKeys(const Progress& progress) const {
    return offers_.IsObject(progress) &&
           form_.shapes[progress.shape].members.size() > form_.shapes[progress.shape].named_count;
  }

  static bool MayCloseAsRival(const Frame& frame) {
    return frame.memory.lacks_record && std::ranges::any_of(frame.live, [](const Progress& one) {
             return one.rivals != kNoItems;
           });
  }

  Frame After(const Frame& frame, JsonTerminal terminal, std::span<const LexemeEnd> ends,
              Text text) {
    switch (terminal) {
      case kSpace:
        return {frame.phase == Phase::kLeadingSpace ? Phase::kValue : Phase::kNothing, frame.live};
      case kOpenBrace:
      case kOpenBracket:
        return AfterOpening(frame, terminal);
      case kCloseBrace:
      case kCloseBracket:
        return AfterClosing(frame);
      case kComma:
        return AfterComma(frame);
      case kColon:
        return {Phase::kValue, frame.live, frame.memory};
      case kKey:
        return AfterKey(frame, ends, text);
      case kScalar:
        break;
    }
    return AfterScalar(frame, ends, text);
  }

  Frame AfterOpening(const Frame& frame, JsonTerminal terminal) {
    Frame next = {Phase::kFirstMember};
    next.memory = {.is_recorded = frame.memory.is_recorded, .is_guess = frame.memory.is_guess};
    for (const Progress& progress : offers_.AwaitingValue(frame)) {
      if (!automaton_.budget.Spend(form_.values[progress.value].shapes.size())) break;
      const bool is_unique = offers_.IsUnique(progress);
      next.memory.is_recorded |= is_unique;
      next.memory.is_guess |= is_unique && frame.memory.lacks_member;
      const Taken taken = distinctness_.TakenFor(progress, frame.memory);
      for (const ShapeId shape : form_.values[progress.value].shapes) {
        if (form_.shapes[shape].is_object != (terminal == kOpenBrace)) continue;
        if (std::optional<Progress> begun = distinctness_.Open(shape, taken))
          next.live.push_back(*std::move(begun));
      }
    }
    return next;
  }

  Frame AfterClosing(const Frame& frame) {
    const Memory& memory = frame.memory;
    Frame next = {Phase::kNothing};
    next.memory = {.is_recorded = memory.is_recorded,
                   .members = memory.members,
                   .lacks_record = memory.lacks_record,
                   .is_guess = memory.is_guess || MayCloseAsRival(frame)};
    for (const Progress& progress : frame.live) {
      if (distinctness_.CanClose(progress, memory))
        next.live.push_back({.shape = progress.shape, .first_rivals = progress.first_rivals});
    }
    return next;
  }

  Frame AfterComma(const Frame& frame) {
    if (offers_.IsObject(frame.live[0])) return {Phase::kKey, frame.live, frame.memory};
    return {Phase::kValue, offers_.AwaitingValue(frame), frame.memory};
  }

  static void LoseMember(Memory& memory) {
    memory.is_guess |= std::exchange(memory.lacks_member, true);
  }

  // Without a member's text, it is unknown which rivals are left. If they could rule out more than
  // the closing mark, all that follows is a guess. Otherwise they are kept, and only that mark is.
  void LoseRecord(Frame& frame) const {
    if (!frame.memory.is_recorded) return;
    frame.memory.lacks_record = true;
    frame.memory.members = kNoItems;
    frame.memory.key = 0;
    for (Progress& progress : frame.live) {
      if (!distinctness_.IsContested(progress)) continue;
      frame.memory.is_guess = true;
      progress.rivals = kNoItems;
    }
  }

  Frame AfterKey(const Frame& frame, std::span<const LexemeEnd> ends, Text text) {
    Frame next = {Phase::kColon, {}, frame.memory};
    const std::string unquoted = text ? Unquote(*text) : "";
    Text key = text ? Text(unquoted) : std::nullopt;
    bool is_other = false;
    for (const Progress& progress : frame.live) {
      const Shape& shape = form_.shapes[progress.shape];
      for (const Step& step : distinctness_.NextSteps(progress, frame.memory)) {
        if (!HasLabel(ends, distinctness_.KeyOf(progress, step, frame.memory))) continue;
        is_other |= !shape.IsNamed(step.member);
        if (shape.IsNamed(step.member)) key = shape.members[step.member].name;
        next.live.push_back(viability_.After(progress, step));
      }
    }
    Memory& memory = next.memory;
    if (!key) {
      LoseMember(memory);
      LoseRecord(next);
      return next;
    }
    if (is_other) memory.taken.seen = lexemes_.With(memory.taken.seen, *key);
    if (memory.is_recorded && !memory.lacks_record) memory.key = items().KeyNamed(*key);
    return next;
  }

  // holds(progress) says whether the value is one that a shape asks for. `value` is known where the
  // frame needs it, except to a mask.
  template <typename Holds>
  Frame AfterValue(const Frame& frame, std::optional<ItemId> value, Holds holds) {
    Frame next = {Phase::kComma, {}, frame.memory};
    const bool is_recorded = frame.memory.is_recorded && !frame.memory.lacks_record && value;
    bool is_unique = false;
    for (Progress& progress : offers_.AwaitingValue(frame)) {
      if (progress.shape == kWholeText)
        next.phase = padding_ == Padding::kAllowed ? Phase::kTrailingSpace : Phase::kNothing;
      if (!holds(progress)) continue;
      if (is_recorded) distinctness_.NarrowRivals(*value, frame.memory, progress);
      is_unique |= offers_.IsUnique(progress);
      progress.value = kRootValue;
      next.live.push_back(std::move(progress));
    }
    if (next.live.empty()) return next;  // The budget is spent.
    if (is_recorded) distinctness_.Record(*value, offers_.IsObject(next.live[0]), next.memory);
    if (!is_recorded) LoseRecord(next);
    if (is_unique && value) distinctness_.Take(*value, next.memory.taken);
    if (is_unique && !value) LoseMember(next.memory);
    return next;
  }

  Frame AfterScalar(const Frame& frame, std::span<const LexemeEnd> ends, Text text) {
    std::optional<ItemId> value;
    if (text) value = items().Scalar(IdentityOf(*text));
    return AfterValue(frame, value, [&](const Progress& progress) {
      return std::ranges::any_of(offers_.Scalars(frame, progress),
                                 [&](TermId one) { return HasLabel(ends, one); });
    });
  }

  Frame AfterContainer(const Frame& outer, const Frame& inner) {
    std::vector<std::pair<ShapeId, ItemList>> closed;
    closed.reserve(inner.live.size());
    for (const Progress& progress : inner.live)
      closed.emplace_back(progress.shape, progress.first_rivals);
    std::ranges::sort(closed);
    const bool is_object = !inner.live.empty() && offers_.IsObject(inner.live[0]);
    std::optional<ItemId> value;
    if (inner.memory.is_recorded && !inner.memory.lacks_record)
      value = items().Container(is_object, inner.memory.members);
    Frame next = AfterValue(outer, value, [&](const Progress& progress) {
      const ItemList rivals =
          distinctness_.TakenFor(progress, outer.memory).containers[is_object ? 1 : 0];
      return std::ranges::any_of(form_.values[progress.value].shapes, [&](ShapeId shape) {
        return std::ranges::binary_search(closed, std::pair(shape, rivals));
      });
    });
    next.memory.is_guess |= inner.memory.is_guess;
    return next;
  }

  ItemStore& items() { return distinctness_.items(); }

  const NormalForm& form_;
  Padding padding_;
  Automaton& automaton_;
  grammar::Lexemes lexemes_;
  Viability viability_;
  FrameStore frames_;
  Distinctness distinctness_;
  Offers offers_;
  Hurrier hurrier_{offers_, frames_, automaton_.budget};
  absl::flat_hash_map<Fingerprint, FrameId> moves_;
};

class SchemaFrames : public FrameSource {
 public:
  SchemaFrames(std::unique_ptr<const NormalForm> form, Viability::Costs existence,
               const CompileOptions& options, Padding padding)
      : form_(std::move(form)),
        existence_(std::move(existence)),
        options_(options),
        padding_(padding) {}

  const LalrTable& table() const override { return JsonTable(); }

  std::unique_ptr<FrameRules> Bind(Automaton& automaton) const override {
    return std::make_unique<SchemaRules>(*form_, existence_, options_, padding_, automaton);
  }

 private:
  std::unique_ptr<const NormalForm> form_;
  Viability::Costs existence_;
  CompileOptions options_;
  Padding padding_;
};

}  // namespace

std::unique_ptr<const FrameSource> MakeSchemaFrames(std::unique_ptr<const NormalForm> form,
                                                    Viability::Costs existence,
                                                    const CompileOptions& options,
                                                    Padding padding) {
  return std::make_unique<SchemaFrames>(std::move(form), std::move(existence), options, padding);
}

}  // namespace lockstep::grammar
