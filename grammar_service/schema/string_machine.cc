#include "grammar_service/schema/string_machine.h"

#include <algorithm>
#include <charconv>

#include "common/base/utf8.h"
#include "grammar_service/regex/shortest.h"
#include "grammar_service/schema/serialization.h"

namespace lockstep::grammar {
namespace {

constexpr std::string_view kHexDigits = "0123456789abcdefABCDEF";
// An escape after its backslash is `uXXXX`, or `uXXXX\uXXXX` for a surrogate pair.
constexpr int kUnitSize = 5;
constexpr int kPairSize = 11;
// The bytes at which UTF-8 starts to treat bytes in another way.
constexpr int kClassStarts[] = {0x20, 0x80, 0x90, 0xA0, 0xC0, 0xC2, 0xE0,
                                0xE1, 0xED, 0xEE, 0xF0, 0xF1, 0xF4, 0xF5};

bool HasUnicodeEscapes(const ByteSet& alphabet) {
  return std::ranges::all_of(std::string_view("\\u0123456789abcdef"),
                             [&](char byte) { return alphabet.Has(byte); });
}

char32_t FromPair(uint32_t high, uint32_t low) {
  return 0x10000 + ((high - 0xD800) << 10) + (low - 0xDC00);
}

std::string Encoded(char32_t code_point) {
  std::string text;
  AppendUtf8(code_point, text);
  return text;
}

char UnescapedLetter(char letter) {
  return letter == '\'' ? letter : kEscaped[kEscapeLetters.find(letter)];
}

uint32_t HexValue(std::string_view digits) {
  uint32_t value = 0;
  std::from_chars(digits.begin(), digits.end(), value, 16);
  return value;
}

}  // namespace

std::string Unquote(std::string_view text) {
  std::string content;
  for (size_t at = 1; at + 1 < text.size(); ++at) {
    if (text[at] != '\\') {
      content += text[at];
    } else if (text[++at] != 'u') {
      content += UnescapedLetter(text[at]);
    } else {
      const uint32_t unit = HexValue(text.substr(at + 1, 4));
      const bool is_pair = IsSurrogate(unit);
      AppendUtf8(is_pair ? FromPair(unit, HexValue(text.substr(at + 7, 4))) : unit, content);
      at += (is_pair ? kPairSize : kUnitSize) - 1;
    }
  }
  return content;
}

ByteSet StringMachine::WritableBytes(const ByteSet& alphabet) {
  if (HasUnicodeEscapes(alphabet)) return ByteSet::All();
  ByteSet bytes = ByteSet::Range(' ', 0xFF);
  bytes &= alphabet;
  bytes &= ~ByteSet::Of("\"\\");
  for (size_t i = 0; i < kEscaped.size(); ++i) {
    if (alphabet.Has('\\') && alphabet.Has(kEscapeLetters[i])) bytes.Add(kEscaped[i]);
  }
  return bytes;
}

StringMachine::StringMachine(const Quoting& quoting, Contents& contents, TermPool& terms,
                             Budget& budget)
    : quoting_(quoting),
      quoting_fingerprint_(Fingerprinter()
                               .Add(Fingerprint::OfText(quoting.opener),
                                    Fingerprint::OfText(quoting.closer),
                                    quoting.allows_single_quotes)
                               .Finish()),
      contents_(contents),
      terms_(terms),
      budget_(budget),
      writes_any_character_(!quoting.has_escapes || HasUnicodeEscapes(terms.alphabet())) {}

void StringMachine::SplitClasses(TermPool& terms) {
  if (split_class_count_ == 0) {
    for (const std::string_view bytes :
         {kHexDigits, kEscapeLetters, std::string_view(quoting_.allows_single_quotes ? "u'" : "u"),
          quoting_.opener, quoting_.closer}) {
      for (const char byte : bytes) terms.SplitClasses(ByteSet::Of({&byte, 1}));
    }
    for (const int first : kClassStarts) {
      terms.SplitClasses(ByteSet::Range(first, 0xFF));
    }
  }
  // A class that was split has given some of its bytes to a new one.
  for (; split_class_count_ < contents_.terms.classes().size(); ++split_class_count_) {
    terms.SplitClasses(contents_.terms.classes()[split_class_count_]);
  }
}

TermId StringMachine::Strings(TermId content, TermId excluded, const Bounds& length,
                              Escapes escapes) {
  // A vocabulary that lacks a character may still be able to write its escape.
  const ByteSet printable = ByteSet::Range(' ', '~');
  if ((printable & terms_.alphabet()) != printable || quoting_.allows_single_quotes)
    escapes = Escapes::kAny;
  if (!quoting_.has_escapes) escapes = Escapes::kNone;
  if (terms_.Literal(std::string(quoting_.opener).append(quoting_.closer)) == kNoText)
    return kNoText;
  return TermOf({.content = content,
                 .excluded = excluded,
                 .length = length,
                 .escapes = escapes,
                 .phase = quoting_.opener.empty() ? Phase::kCharacter : Phase::kOpening,
                 .closer = quoting_.closer[0]});
}

// Free text can always avoid the forbidden text, so only a pattern is checked against it.
TermId StringMachine::Language(const State& state) {
  TermPool& terms = contents_.terms;
  TermId excluded = state.excluded;
  if (!quoting_.forbidden.empty() && state.content != kAnyText) {
    const TermId whole = terms.Concat(kAnyText, terms.Literal(quoting_.forbidden));
    const TermId rest = terms.Literal(quoting_.forbidden.substr(state.forbidden_size));
    excluded = terms.Union({excluded, terms.StartingWith(terms.Union({whole, rest}))});
  }
  return excluded == kNoText ? state.content : terms.And({state.content, terms.Not(excluded)});
}

ByteSet StringMachine::NextBytes(const State& state) const {
  if (state.phase == Phase::kOpening) {
    return ByteSet::Of(quoting_.allows_single_quotes ? "\"'"
                                                     : quoting_.opener.substr(state.count, 1));
  }
  if (state.phase == Phase::kEscape) {
    if (state.count == 0)
      return ByteSet::Of(quoting_.allows_single_quotes ? "\"'\\bfnrtu" : "\"\\/bfnrtu");
    return ByteSet::Of(state.count == kUnitSize       ? "\\"
                       : state.count == kUnitSize + 1 ? "u"
                                                      : kHexDigits);
  }
  ByteSet bytes = contents_.terms[state.content].first;
  if (state.phase == Phase::kTail) {
    // No overlong form, no surrogate and nothing past the last code point.
    bytes &= ByteSet::Range(state.value == 0xE0   ? 0xA0
                            : state.value == 0xF0 ? 0x90
                                                  : 0x80,
                            state.value == 0xED   ? 0x9F
                            : state.value == 0xF4 ? 0x8F
                                                  : 0xBF);
    return bytes;
  }
  ByteSet starts = ByteSet::Range(quoting_.allows_control_characters ? 0 : ' ', 0x7F);
  starts |= ByteSet::Range(0xC2, 0xF4);
  const bool goes_on = state.length.max > 0 && bytes != ByteSet();
  bytes &= goes_on ? starts : ByteSet();
  if (goes_on && state.escapes == Escapes::kAny) bytes.Add('\\');
  bytes.Add(state.closer);
  return bytes;
}

std::vector<CharSet::Range> StringMachine::Reach(const State& state) {
  if (state.count <= 1) return {{0, kLastCodePoint}};
  const bool in_pair = state.count >= kUnitSize;
  const int digit_count = in_pair ? std::max(state.count - kUnitSize - 2, 0) : state.count - 1;
  const int free_bits = 4 * (4 - digit_count);
  const uint32_t first = (state.value & ((1U << 4 * digit_count) - 1)) << free_bits;
  const uint32_t last = first + (1U << free_bits) - 1;
  if (in_pair) {
    const uint32_t high = state.value >> 4 * digit_count;
    if (last < 0xDC00 || first > 0xDFFF) return {};
    return {{FromPair(high, std::max(first, 0xDC00U)), FromPair(high, std::min(last, 0xDFFFU))}};
  }
  if (last < 0xD800 || first > 0xDBFF) return {{first, last}};
  return {{first, last},
          {FromPair(std::max(first, 0xD800U), 0xDC00), FromPair(std::min(last, 0xDBFFU), 0xDFFF)}};
}

bool StringMachine::IsLive(const State& state) {
  if (state.phase == Phase::kTail) {
    states_.push_back(state);
    const int64_t id = std::ssize(states_) - 1;
    for (ByteSet bytes = NextBytes(state) & terms_.alphabet(); !bytes.empty();
         bytes &= ~EquivalentBytes(id, bytes.Lowest())) {
      if (Derive(id, bytes.Lowest(), terms_) != kNoText) return true;
    }
    return false;
  }
  // Excluding finitely many texts from an infinite language cannot make it empty.
  const bool is_free =
      state.content == kAnyText && state.length.max == kUnbounded && writes_any_character_;
  const TermId language = is_free ? kAnyText : Language(state);
  const auto has_text = [&](TermId rest) { return contents_.HasText(rest, state.length); };
  if (state.phase != Phase::kEscape) return has_text(language);
  if (writes_any_character_) {
    return std::ranges::any_of(Reach(state), [&](const CharSet::Range& range) {
      return contents_.AnyAfter(language, range, has_text);
    });
  }
  for (size_t i = 0; i < kEscaped.size() && state.count == 0; ++i) {
    const TermId rest = contents_.deriver.Derive(language, kEscaped.substr(i, 1));
    if (terms_.alphabet().Has(kEscapeLetters[i]) && has_text(rest)) return true;
  }
  return false;
}

TermId StringMachine::TermOf(const State& state) {
  if (state.content == kNoText) return kNoText;
  const Term& content = contents_.terms[state.content];
  const Fingerprint fingerprint =
      Fingerprinter()
          .Add(state.escapes == Escapes::kAny ? '"' : '\'', content.fingerprint,
               contents_.terms[state.excluded].fingerprint, state.length.min, state.length.max,
               state.phase, state.count, state.value)
          .Add(quoting_fingerprint_, state.closer, state.forbidden_size)
          .Finish();
  if (const auto known = known_.find(fingerprint); known != known_.end()) return known->second;
  SplitClasses(terms_);
  TermId term = kNoText;
  if (IsLive(state)) {
    const int64_t count = state.length.max == kUnbounded ? state.length.min : state.length.max;
    term = terms_.OfMachine({.kind = TermKind::kMachine,
                             .largest_count = std::max(count, content.largest_count),
                             .machine = this,
                             .machine_state = std::ssize(states_),
                             .first = NextBytes(state),
                             .fingerprint = fingerprint});
    states_.push_back(state);
  }
  budget_.Allocate(sizeof(State) + 2 * sizeof(fingerprint));
  return budget_.spent() ? kNoText : known_[fingerprint] = term;
}

StringMachine::State StringMachine::After(State state, std::string_view decoded) {
  return {.content = contents_.deriver.Derive(state.content, decoded),
          .excluded = contents_.deriver.Derive(state.excluded, decoded),
          .length = state.length,
          .escapes = state.escapes,
          .phase = Phase::kCharacter,
          .closer = state.closer,
          .forbidden_size = state.forbidden_size};
}

TermId StringMachine::AfterOpeningByte(State state, uint8_t byte) {
  if (quoting_.allows_single_quotes) state.closer = static_cast<char>(byte);
  return TermOf(++state.count < quoting_.opener.size() ? state : After(state, ""));
}

TermId StringMachine::AfterEscapeByte(State state, uint8_t byte) {
  if (state.count == 0 && byte != 'u') {
    return TermOf(After(state, std::string(1, UnescapedLetter(static_cast<char>(byte)))));
  }
  if (const size_t digit = kHexDigits.find(byte); digit != std::string_view::npos) {
    state.value = state.value << 4 | (digit < 16 ? digit : digit - 6);
  }
  if (++state.count == kPairSize) {
    return TermOf(After(state, Encoded(FromPair(state.value >> 16, state.value & 0xFFFF))));
  }
  if (state.count == kUnitSize && !IsSurrogate(state.value)) {
    return TermOf(After(state, Encoded(state.value)));
  }
  return TermOf(state);
}

// Where nothing is escaped, the closer's first byte may also belong to the content. Both readings
// then go on side by side.
TermId StringMachine::Derive(int64_t state, uint8_t byte, TermPool& /*terms*/) {
  const State from = states_[state];
  if (from.phase == Phase::kOpening) return AfterOpeningByte(from, byte);
  if (from.phase == Phase::kEscape) return AfterEscapeByte(from, byte);
  if (from.phase == Phase::kTail || static_cast<char>(byte) != from.closer)
    return AfterContentByte(from, byte);
  const bool may_end = from.length.min == 0 && contents_.terms[from.content].nullable &&
                       !contents_.terms[from.excluded].nullable;
  const TermId closed = may_end ? terms_.Literal(quoting_.closer.substr(1)) : kNoText;
  if (quoting_.has_escapes || byte >= 0x80 || from.length.max == 0) return closed;
  return terms_.Union({closed, AfterContentByte(from, byte)});
}

TermId StringMachine::AfterContentByte(State next, uint8_t byte) {
  const char decoded = static_cast<char>(byte);
  int tail_count = next.count - 1;
  if (next.phase == Phase::kCharacter) {
    next.length.min = std::max<int64_t>(next.length.min - 1, 0);
    if (next.length.max != kUnbounded) --next.length.max;
    if (byte == '\\' && quoting_.has_escapes) {
      next.phase = Phase::kEscape;
      return TermOf(next);
    }
    tail_count = byte < 0x80 ? 0 : byte < 0xE0 ? 1 : byte < 0xF0 ? 2 : 3;
  }
  if (const std::string_view forbidden = quoting_.forbidden; !forbidden.empty()) {
    next.forbidden_size = decoded == forbidden[next.forbidden_size] ? next.forbidden_size + 1
                          : decoded == forbidden[0]                 ? 1
                                                                    : 0;
    if (next.forbidden_size == forbidden.size()) return kNoText;
  }
  next = After(next, {&decoded, 1});
  if (tail_count > 0) {
    next.phase = Phase::kTail;
    next.count = tail_count;
    next.value = byte == 0xE0 || byte == 0xED || byte == 0xF0 || byte == 0xF4 ? byte : 0;
  }
  return TermOf(next);
}

ByteSet StringMachine::SpecialBytes(const State& state) const {
  ByteSet bytes = ByteSet::Of({&state.closer, 1});
  if (quoting_.has_escapes) bytes.Add('\\');
  if (!quoting_.forbidden.empty()) {
    bytes.Add(quoting_.forbidden[0]);
    bytes.Add(quoting_.forbidden[state.forbidden_size]);
  }
  return bytes;
}

ByteSet StringMachine::EquivalentBytes(int64_t state, uint8_t byte) {
  const State& from = states_[state];
  const ByteSet special = SpecialBytes(from);
  if (from.phase == Phase::kOpening || from.phase == Phase::kEscape || special.Has(byte))
    return ByteSet::Range(byte, byte);
  const auto* end = std::ranges::upper_bound(kClassStarts, byte);
  const int first = end == std::begin(kClassStarts) ? 0 : end[-1];
  const int last = end < std::end(kClassStarts) ? *end - 1 : 0xFF;
  ByteSet alike =
      from.phase == Phase::kTail ? ByteSet::All() : ByteSet::Range(first, last) & ~special;
  if (from.content != kAnyText) alike &= contents_.deriver.EquivalentBytes(from.content, byte);
  if (from.excluded != kNoText) alike &= contents_.deriver.EquivalentBytes(from.excluded, byte);
  return alike;
}

bool StringMachine::HasSeveralValues(TermId term) {
  if (terms_[term].machine != this) return false;
  const int64_t state = terms_[term].machine_state;
  if (states_[state].phase == Phase::kOpening)
    return HasSeveralValues(Derive(state, quoting_.opener[states_[state].count], terms_));
  if (states_[state].content == kAnyText && states_[state].length.max == kUnbounded) return true;
  if (states_[state].phase != Phase::kCharacter) return false;
  int count = 0;
  for (int byte = ' '; byte < 0x7F && count < 2; ++byte) {
    if (byte != '\\' && terms_[term].first.Has(byte) && Derive(state, byte, terms_) != kNoText)
      ++count;
  }
  return count == 2;
}

std::optional<std::string> StringMachine::Shortest(int64_t state) {
  std::string text;
  if (states_[state].phase != Phase::kCharacter) {
    const ByteSet bytes = NextBytes(states_[state]) & terms_.alphabet();
    for (const uint8_t byte : BytesByPreference()) {
      const TermId next =
          bytes.Has(byte) && budget_.Spend(20) ? Derive(state, byte, terms_) : kNoText;
      if (next == kNoText) continue;
      // Equal terms are one, so this one may belong to the machine of another schema.
      return static_cast<char>(byte) +
             terms_[next].machine->Shortest(terms_[next].machine_state).value_or("");
    }
    return text;
  }
  const State from = states_[state];
  const std::string content = contents_.ShortestText(Language(from), from.length.min);
  if (!quoting_.has_escapes) return text + content + std::string(quoting_.closer);
  for (std::string_view rest = content; !rest.empty();) {
    const Utf8Character character = DecodeUtf8(rest);
    const std::string quoted = Quote(rest.substr(0, character.size_bytes), from.closer);
    if (std::ranges::all_of(quoted, [&](char byte) { return terms_.alphabet().Has(byte); })) {
      text.append(quoted, 1, quoted.size() - 2);
    } else if (const size_t i = kEscaped.find(rest[0]); !writes_any_character_) {
      text += {'\\', kEscapeLetters[i]};
    } else if (const uint32_t code_point = character.code_point; code_point < 0x10000) {
      text += fmt::format("\\u{:04x}", code_point);
    } else {
      text += fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code_point >> 10),
                          0xDC00 + (code_point & 0x3FF));
    }
    rest.remove_prefix(character.size_bytes);
  }
  return text + from.closer;
}

std::optional<TermId> StringMachine::Clamp(int64_t state, int64_t horizon_bytes) {
  State clamped = states_[state];
  const Term& content = contents_.terms[clamped.content];
  if (!content.is_plain || clamped.excluded != kNoText || !writes_any_character_)
    return std::nullopt;
  if (clamped.content == kAnyText) {
    clamped.length.min = std::min(clamped.length.min, horizon_bytes + 1);
  }
  // With this much slack, whatever one token adds can still be completed within the length limit.
  const int64_t slack = clamped.length.max - clamped.length.min - horizon_bytes;
  const bool is_far = clamped.content == kAnyText ? clamped.length.max > horizon_bytes
                                                  : slack > content.max_rest_length;
  if (is_far) clamped.length.max = kUnbounded;
  if (clamped.length == Bounds())
    clamped.content = contents_.terms.Clamp(clamped.content, horizon_bytes);
  return TermOf(clamped);
}

int StringMachine::Run(int64_t state, TextClass text_class) {
  const State from = states_[state];
  const int length = RunOfContent(from, text_class);
  if (text_class != TextClass::kPlain) return length;
  // Only this class has single quotes, and the end of the forbidden text.
  if (from.closer == '\'') return 0;
  return quoting_.forbidden.empty()
             ? length
             : std::min<int>(length, quoting_.forbidden.size() - 1 - from.forbidden_size);
}

int StringMachine::RunOfContent(const State& from, TextClass text_class) {
  if (from.phase != Phase::kCharacter || from.excluded != kNoText || !writes_any_character_)
    return 0;
  if (from.content == kAnyText)
    return static_cast<int>(std::min<int64_t>(from.length.max, kLongestRun));
  if (from.length == Bounds()) return contents_.runs.Of(from.content, text_class);
  const Term& content = contents_.terms[from.content];
  if (from.length.min > 0 || !content.is_plain) return 0;
  // What is left after the run must fit the length too.
  return static_cast<int>(std::clamp<int64_t>(from.length.max - content.max_rest_length, 0,
                                              contents_.runs.Of(from.content, text_class)));
}

// This holds for most patterns without `^`. Only its closing quote can then make a string invalid.
bool StringMachine::CanMatchAfterAnyText(TermId content) {
  const Term& term = contents_.terms[content];
  if (term.kind == TermKind::kUnion)
    return std::ranges::any_of(term.parts, [&](TermId part) { return CanMatchAfterAnyText(part); });
  return term.kind == TermKind::kConcat && term.parts[0] == kAnyText && term.is_plain &&
         contents_.HasText(term.parts[1]);
}

std::optional<Machine::Superset> StringMachine::Widen(int64_t state) {
  State wider = states_[state];
  const bool is_searching = wider.length.max == kUnbounded && quoting_.forbidden.empty() &&
                            writes_any_character_ && CanMatchAfterAnyText(wider.content);
  const bool is_any = is_searching || (wider.content == kAnyText && writes_any_character_);
  if (wider.excluded == kNoText && !is_searching && (!is_any || wider.length.min == 0))
    return std::nullopt;
  const bool only_ends_differ =
      is_any && (wider.excluded == kNoText || wider.length.max == kUnbounded);
  ByteSet differing = ByteSet::All();
  if (wider.phase == Phase::kCharacter && wider.length.min == 0 && wider.content == kAnyText) {
    const Term& excluded = contents_.terms[wider.excluded];
    differing = excluded.first;
    differing.Add('\\');
    if (excluded.nullable) differing.Add(wider.closer);
  }
  wider.excluded = kNoText;
  if (is_any) {
    wider.content = kAnyText;
    wider.length.min = 0;
  }
  const bool knows_closer = wider.phase != Phase::kOpening || !quoting_.allows_single_quotes;
  return Superset{
      TermOf(wider),
      only_ends_differ && knows_closer ? std::optional<uint8_t>(wider.closer) : std::nullopt,
      differing};
}

}  // namespace lockstep::grammar
