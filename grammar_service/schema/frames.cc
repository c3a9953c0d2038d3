#include "grammar_service/schema/frames.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "grammar_service/schema/hurrier.h"

namespace lockstep::grammar {
namespace {

using Text = std::optional<std::string_view>;

Fingerprint FingerprintOf(std::string_view text) {
  return Fingerprint::Of(std::as_bytes(std::span(text)));
}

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
        offers_(form, options, automaton, lexemes_, viability_, frames_) {}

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
        (frame.memory.is_digested || std::ranges::any_of(frame.live, [&](const Progress& progress) {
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
        terminal == kScalar ||
        (terminal == kKey && (frame.memory.is_digested || std::ranges::any_of(ends, is_computed)));
    if (!reads_text || !frame.needs_text) text.reset();
    Fingerprinter fingerprinter;
    fingerprinter.Add(id, ends.size());
    for (const LexemeEnd& end : ends) fingerprinter.Add(end.label);
    if (text) fingerprinter.Add(FingerprintOf(*text));
    return {terminal,
            Remembered(fingerprinter.Finish(), [&] { return After(frame, terminal, ends, text); })};
  }

  FrameId Close(FrameId outer, FrameId inner) override {
    return Remembered(Fingerprinter().Add(outer, 0, inner).Finish(),
                      [&] { return AfterContainer(frames_[outer], frames_[inner]); });
  }

  bool IsGuess(FrameId id, LexerState lexeme) override {
    const Frame& frame = frames_[id];
    const Memory& memory = frame.memory;
    if (memory.is_guess || (!memory.lacks_member && !memory.lacks_digest)) return memory.is_guess;
    if (frame.phase == Phase::kComma) {
      const std::span<const Lexer::Candidate> candidates = automaton_.lexer.candidates(lexeme);
      const Label label =
          candidates.empty() ? automaton_.lexer.ends(lexeme)[0].label : candidates[0].label;
      if (offers_.TerminalOf(frame, label) != kComma)
        return memory.lacks_digest && memory.rivals != kNoItems;
      if (GuessesSpareKeys(frame)) return true;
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

  // Whether keys are offered only because the members' text is not known.
  bool GuessesSpareKeys(const Frame& frame) const {
    return frame.memory.lacks_digest && frame.memory.rivals != kNoItems &&
           std::ranges::any_of(frame.live, [&](const Progress& progress) {
             return progress.must_differ && form_.shapes[progress.shape].has_spare_keys;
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
    next.memory = {.rivals = frame.memory.items,
                   .is_digested = frame.memory.is_digested,
                   .is_guess = frame.memory.is_guess};
    for (const Progress& progress : offers_.AwaitingValue(frame)) {
      if (!automaton_.budget.Spend(form_.values[progress.value].shapes.size())) break;
      const bool is_unique = offers_.IsUnique(progress);
      next.memory.is_digested |= is_unique;
      next.memory.is_guess |= is_unique && frame.memory.lacks_member;
      for (const ShapeId shape : form_.values[progress.value].shapes) {
        const bool fits = form_.shapes[shape].is_object == (terminal == kOpenBrace);
        if (fits && viability_.HasShape(shape))
          next.live.emplace_back(viability_.Begin(shape)).must_differ = is_unique;
      }
    }
    if (next.memory.is_digested) next.memory.digest = Fingerprinter().Add(terminal).Finish();
    return next;
  }

  Frame AfterClosing(const Frame& frame) {
    const Memory& memory = frame.memory;
    Frame next = {Phase::kNothing};
    next.memory = {
        .is_digested = memory.is_digested,
        .digest = memory.digest,
        .lacks_digest = memory.lacks_digest,
        .is_guess = memory.is_guess || (memory.lacks_digest && memory.rivals != kNoItems)};
    for (const Progress& progress : frame.live) {
      if (offers_.CanClose(frame, progress))
        next.live.push_back({.shape = progress.shape, .must_differ = progress.must_differ});
    }
    return next;
  }

  Frame AfterComma(const Frame& frame) {
    if (!offers_.IsObject(frame.live[0]))
      return {Phase::kValue, offers_.AwaitingValue(frame), frame.memory};
    Frame next = {Phase::kKey, frame.live, frame.memory};
    next.memory.is_guess |= GuessesSpareKeys(frame);
    return next;
  }

  static void Forget(Memory& memory) {
    memory.is_guess |= std::exchange(memory.lacks_member, true);
  }

  Frame AfterKey(const Frame& frame, std::span<const LexemeEnd> ends, Text text) {
    Frame next = {Phase::kColon, {}, frame.memory};
    bool is_other = false;
    for (const Progress& progress : frame.live) {
      for (const Step& step : offers_.NextSteps(frame, progress)) {
        if (!HasLabel(ends, lexemes_.Key(progress.shape, step.member, frame.memory.seen))) continue;
        is_other |= !form_.shapes[progress.shape].IsNamed(step.member);
        next.live.push_back(viability_.After(progress, step));
      }
    }
    Memory& memory = next.memory;
    if (!text) {
      if (is_other) Forget(memory);
      memory.lacks_digest = memory.is_digested;
      return next;
    }
    const std::string key = Unquote(*text);
    if (is_other) memory.seen = lexemes_.With(memory.seen, key);
    if (memory.is_digested) memory.key = FingerprintOf(key);
    return next;
  }

  // holds(progress) says whether the value is one that a shape asks for. `digest` is the value's.
  template <typename Holds>
  Frame AfterValue(const Frame& frame, std::optional<Fingerprint> digest, Holds holds) {
    Frame next = {Phase::kComma, {}, frame.memory};
    for (Progress& progress : offers_.AwaitingValue(frame)) {
      if (progress.shape == kWholeText)
        next.phase = padding_ == Padding::kAllowed ? Phase::kTrailingSpace : Phase::kNothing;
      if (!holds(progress)) continue;
      progress.value = kRootValue;
      next.live.push_back(std::move(progress));
    }
    Memory& memory = next.memory;
    if (!memory.is_digested || automaton_.budget.spent()) return next;
    memory.lacks_digest |= !digest;
    if (memory.lacks_digest) {
      memory.digest = {};
    } else if (offers_.IsObject(frame.live[0])) {
      const Fingerprint member = Fingerprinter().Add(memory.key, *digest).Finish();
      memory.digest = {memory.digest.low + member.low, memory.digest.high + member.high};
    } else {
      memory.digest = Fingerprinter().Add(memory.digest, *digest).Finish();
    }
    memory.key = {};
    return next;
  }

  bool HasUnique(const Frame& frame) const {
    return std::ranges::any_of(frame.live,
                               [&](const Progress& one) { return offers_.IsUnique(one); });
  }

  Frame AfterScalar(const Frame& frame, std::span<const LexemeEnd> ends, Text text) {
    const std::string identity = text ? IdentityOf(*text) : "";
    Frame next =
        AfterValue(frame, text ? std::optional(FingerprintOf(identity)) : std::nullopt,
                   [&](const Progress& progress) {
                     return std::ranges::any_of(offers_.Scalars(frame, progress),
                                                [&](TermId one) { return HasLabel(ends, one); });
                   });
    if (HasUnique(next) && text) next.memory.seen = lexemes_.With(next.memory.seen, identity);
    if (HasUnique(next) && !text) Forget(next.memory);
    return next;
  }

  Frame AfterContainer(const Frame& outer, const Frame& inner) {
    std::vector<std::pair<ShapeId, bool>> closed;
    closed.reserve(inner.live.size());
    for (const Progress& progress : inner.live)
      closed.emplace_back(progress.shape, progress.must_differ);
    std::ranges::sort(closed);
    const bool is_known = !inner.memory.lacks_digest;
    Frame next = AfterValue(
        outer, is_known ? std::optional(inner.memory.digest) : std::nullopt,
        [&](const Progress& progress) {
          return std::ranges::any_of(form_.values[progress.value].shapes, [&](ShapeId shape) {
            return std::ranges::binary_search(closed, std::pair(shape, offers_.IsUnique(progress)));
          });
        });
    next.memory.is_guess |= inner.memory.is_guess;
    if (HasUnique(next) && is_known)
      next.memory.items = frames_.With(next.memory.items, inner.memory.digest);
    if (HasUnique(next) && !is_known) Forget(next.memory);
    return next;
  }

  const NormalForm& form_;
  Padding padding_;
  Automaton& automaton_;
  grammar::Lexemes lexemes_;
  Viability viability_;
  FrameStore frames_;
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
