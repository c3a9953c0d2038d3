#include "grammar_service/schema/frames.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "grammar_service/regex/fingerprint_map.h"
#include "grammar_service/schema/completer.h"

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
                   lexemes_.has_all_utf8_bytes() ? &existence : nullptr),
        frames_(automaton.budget),
        uniqueness_(form, lexemes_, viability_, automaton.budget),
        next_lexemes_(form, options, automaton, lexemes_, viability_, uniqueness_) {}

  FrameId First() override {
    if (!viability_.HasValue(kRootValue) || !next_lexemes_.CanWriteNotation()) return kNoFrame;
    return frames_.Intern({padding_ == Padding::kAllowed ? Phase::kLeadingSpace : Phase::kValue,
                           {{.shape = kWholeText, .value = kRootValue}}});
  }

  LexerState Lexemes(FrameId id) override {
    Frame& frame = frames_[id];
    if (frame.lexemes) return *frame.lexemes;
    std::vector<TermId> terms = next_lexemes_.List(frame);
    std::ranges::sort(terms);
    terms.erase(std::unique(terms.begin(), terms.end()), terms.end());
    std::vector<Lexer::Candidate> candidates;
    candidates.reserve(terms.size());
    for (const TermId term : terms) candidates.push_back({term, term});
    const LexerState start = automaton_.lexer.Start(Lexer::Mode::kAnyMatch, candidates);
    frame.needs_text = frame.phase != Phase::kColon && frame.phase != Phase::kComma &&
                       (frame.history.is_recorded ||
                        std::ranges::any_of(frame.live, [&](const Progress& progress) {
                          return next_lexemes_.IsUnique(progress) ||
                                 (frame.phase != Phase::kValue && HasOtherKeys(progress));
                        }));
    if (!automaton_.budget.spent()) frame.lexemes = start;
    return start;
  }

  bool NeedsText(FrameId id) override { return frames_[id].needs_text; }

  bool ReadsText(FrameId id, std::span<const LexemeEnd> ends) override {
    const Frame& frame = frames_[id];
    if (!frame.needs_text) return false;
    const JsonTerminal terminal = next_lexemes_.TerminalOf(frame, ends[0].label);
    const auto is_computed = [&](const LexemeEnd& end) {
      return automaton_.terms[end.label].kind == TermKind::kMachine;
    };
    return terminal == kScalar || ((terminal == kKey || terminal == kKeyAndColon) &&
                                   std::ranges::any_of(ends, is_computed));
  }

  Move Shift(FrameId id, std::span<const LexemeEnd> ends, Text text) override {
    const Frame& frame = frames_[id];
    const JsonTerminal terminal = next_lexemes_.TerminalOf(frame, ends[0].label);
    if (text && !ReadsText(id, ends)) text.reset();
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

  bool MayBeApproximate(FrameId id) override {
    const ContainerHistory& history = frames_[id].history;
    return history.is_approximate || history.lacks_member || history.lacks_record;
  }

  bool IsApproximate(FrameId id, LexerState lexeme) override {
    if (automaton_.budget.spent()) return false;
    const Frame& frame = frames_[id];
    const ContainerHistory& history = frame.history;
    if (history.is_approximate || (!history.lacks_member && !history.lacks_record))
      return history.is_approximate;
    if (frame.phase == Phase::kComma) {
      const std::span<const Lexer::Candidate> candidates = automaton_.lexer.candidates(lexeme);
      const Label label =
          candidates.empty() ? automaton_.lexer.ends(lexeme)[0].label : candidates[0].label;
      if (next_lexemes_.TerminalOf(frame, label) != kComma) return MayCloseAsForbidden(frame);
      if (!history.lacks_member) return false;
      id = frames_.Intern(AfterComma(frame));
      return IsApproximate(id, Lexemes(id));
    }
    const bool may_repeat =
        history.lacks_member &&
        (frame.phase == Phase::kKey ||
         (frame.phase == Phase::kValue && !next_lexemes_.IsObject(frame.live[0])));
    return may_repeat && std::ranges::none_of(automaton_.lexer.candidates(lexeme),
                                              [&](const Lexer::Candidate& candidate) {
                                                return lexemes_.HasSeveralValues(candidate.term);
                                              });
  }

  void BeginTrial() override { frames_.BeginTrial(); }
  void EndTrial() override { frames_.EndTrial(); }

  std::string CompleteLexeme(const StackNode& top, LexerState lexeme) override {
    return completer_.CompleteLexeme(top, lexeme);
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
    return next_lexemes_.IsObject(progress) &&
           form_.shapes[progress.shape].members.size() > form_.shapes[progress.shape].named_count;
  }

  static bool MayCloseAsForbidden(const Frame& frame) {
    return frame.history.lacks_record && std::ranges::any_of(frame.live, [](const Progress& one) {
             return one.forbidden != kNoItems;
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
        return {Phase::kValue, frame.live, frame.history};
      case kKey:
      case kKeyAndColon:
        return AfterKey(frame, ends, text);
      case kScalar:
        break;
    }
    return AfterScalar(frame, ends, text);
  }

  Frame AfterOpening(const Frame& frame, JsonTerminal terminal) {
    Frame next = {Phase::kFirstMember};
    next.history = {.is_recorded = frame.history.is_recorded,
                    .is_approximate = frame.history.is_approximate};
    for (const Progress& progress : next_lexemes_.AwaitingValue(frame)) {
      if (!automaton_.budget.Spend(form_.values[progress.value].shapes.size())) break;
      const bool is_unique = next_lexemes_.IsUnique(progress);
      next.history.is_recorded |= is_unique;
      next.history.is_approximate |= is_unique && frame.history.lacks_member;
      const Exclusions exclusions = uniqueness_.ExclusionsFor(progress, frame.history);
      for (const ShapeId shape : form_.values[progress.value].shapes) {
        if (form_.shapes[shape].is_object != (terminal == kOpenBrace)) continue;
        if (std::optional<Progress> begun = uniqueness_.Open(shape, exclusions))
          next.live.push_back(*std::move(begun));
      }
    }
    return next;
  }

  Frame AfterClosing(const Frame& frame) {
    const ContainerHistory& history = frame.history;
    Frame next = {Phase::kNothing};
    next.history = {.is_recorded = history.is_recorded,
                    .members = history.members,
                    .lacks_record = history.lacks_record,
                    .is_approximate = history.is_approximate || MayCloseAsForbidden(frame)};
    for (const Progress& progress : frame.live) {
      if (uniqueness_.CanClose(progress, history))
        next.live.push_back(
            {.shape = progress.shape, .initial_forbidden = progress.initial_forbidden});
    }
    return next;
  }

  Frame AfterComma(const Frame& frame) {
    if (next_lexemes_.IsObject(frame.live[0])) return {Phase::kKey, frame.live, frame.history};
    return {Phase::kValue, next_lexemes_.AwaitingValue(frame), frame.history};
  }

  static void LoseMember(ContainerHistory& history) {
    history.is_approximate |= std::exchange(history.lacks_member, true);
  }

  // Called when a member's text is unknown, so that the forbidden values cannot be narrowed. If
  // they could restrict later members, everything that follows is approximate. Otherwise they are
  // kept, and only the closing bracket is approximate.
  void LoseRecord(Frame& frame) const {
    if (!frame.history.is_recorded) return;
    frame.history.lacks_record = true;
    frame.history.members = kNoItems;
    frame.history.key = 0;
    for (Progress& progress : frame.live) {
      if (!uniqueness_.MayEqualForbidden(progress)) continue;
      frame.history.is_approximate = true;
      progress.forbidden = kNoItems;
    }
  }

  Frame AfterKey(const Frame& frame, std::span<const LexemeEnd> ends, Text text) {
    const ShapeId first = frame.live[0].shape;
    Frame next = {lexemes_.HasBareKeys(first) ? Phase::kValue : Phase::kColon, {}, frame.history};
    const std::string unquoted = text ? lexemes_.NameOfKey(first, *text) : "";
    Text key = text ? Text(unquoted) : std::nullopt;
    bool is_other = false;
    for (const Progress& progress : frame.live) {
      const Shape& shape = form_.shapes[progress.shape];
      for (const Step& step : uniqueness_.NextSteps(progress, frame.history)) {
        if (!HasLabel(ends, uniqueness_.KeyOf(progress, step, frame.history))) continue;
        is_other |= !shape.IsNamed(step.member);
        if (shape.IsNamed(step.member)) key = shape.members[step.member].name;
        next.live.push_back(viability_.After(progress, step));
      }
    }
    ContainerHistory& history = next.history;
    if (!key) {
      LoseMember(history);
      LoseRecord(next);
      return next;
    }
    if (is_other) history.exclusions.seen = lexemes_.With(history.exclusions.seen, *key);
    if (history.is_recorded && !history.lacks_record) history.key = items().KeyNamed(*key);
    return next;
  }

  // holds(progress) says whether the value fits that shape. `value` is set if the frame needs it,
  // except while a mask is computed.
  template <typename Holds>
  Frame AfterValue(const Frame& frame, std::optional<ItemId> value, Holds holds) {
    Frame next = {Phase::kComma, {}, frame.history};
    const bool is_recorded = frame.history.is_recorded && !frame.history.lacks_record && value;
    bool is_unique = false;
    for (Progress& progress : next_lexemes_.AwaitingValue(frame)) {
      if (progress.shape == kWholeText)
        next.phase = padding_ == Padding::kAllowed ? Phase::kTrailingSpace : Phase::kNothing;
      if (!holds(progress)) continue;
      if (is_recorded) uniqueness_.NarrowForbidden(*value, frame.history, progress);
      is_unique |= next_lexemes_.IsUnique(progress);
      progress.value = kRootValue;
      next.live.push_back(std::move(progress));
    }
    if (next.live.empty()) return next;  // The budget is spent.
    if (is_recorded) uniqueness_.Record(*value, next_lexemes_.IsObject(next.live[0]), next.history);
    if (!is_recorded) LoseRecord(next);
    if (is_unique && value) uniqueness_.Exclude(*value, next.history.exclusions);
    if (is_unique && !value) LoseMember(next.history);
    return next;
  }

  Frame AfterScalar(const Frame& frame, std::span<const LexemeEnd> ends, Text text) {
    std::optional<ItemId> value;
    if (text) value = items().Scalar(IdentityOf(*text));
    return AfterValue(frame, value, [&](const Progress& progress) {
      return std::ranges::any_of(next_lexemes_.Scalars(frame, progress),
                                 [&](TermId one) { return HasLabel(ends, one); });
    });
  }

  Frame AfterContainer(const Frame& outer, const Frame& inner) {
    std::vector<std::pair<ShapeId, ItemList>> closed;
    closed.reserve(inner.live.size());
    for (const Progress& progress : inner.live)
      closed.emplace_back(progress.shape, progress.initial_forbidden);
    std::ranges::sort(closed);
    const bool is_object = !inner.live.empty() && next_lexemes_.IsObject(inner.live[0]);
    std::optional<ItemId> value;
    if (inner.history.is_recorded && !inner.history.lacks_record)
      value = items().Container(is_object, inner.history.members);
    Frame next = AfterValue(outer, value, [&](const Progress& progress) {
      const ItemList forbidden =
          uniqueness_.ExclusionsFor(progress, outer.history).containers[is_object ? 1 : 0];
      return std::ranges::any_of(form_.values[progress.value].shapes, [&](ShapeId shape) {
        return std::ranges::binary_search(closed, std::pair(shape, forbidden));
      });
    });
    next.history.is_approximate |= inner.history.is_approximate;
    return next;
  }

  ItemStore& items() { return uniqueness_.items(); }

  const NormalForm& form_;
  Padding padding_;
  Automaton& automaton_;
  grammar::Lexemes lexemes_;
  Viability viability_;
  FrameStore frames_;
  UniquenessTracker uniqueness_;
  NextLexemes next_lexemes_;
  SchemaCompleter completer_{next_lexemes_, frames_, automaton_.budget};
  FingerprintMap<FrameId> moves_;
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
