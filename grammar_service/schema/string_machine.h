// Matches strings, with their quotes and escapes, whose decoded content meets a pattern and
// length limits. Not thread-safe.
//
// It decodes escapes as it goes, and derives the content's term by each decoded character, so `"a"`
// and `"\u0061"` reach the same state. A state holds that derivative, the remaining length and any
// unfinished escape or UTF-8 sequence. It exists only if the string can still be completed. Lengths
// are counters, so a large limit costs nothing.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "grammar_service/regex/fingerprint_map.h"
#include "grammar_service/regex/machine.h"
#include "grammar_service/schema/contents.h"
#include "grammar_service/schema/quoting.h"

namespace lockstep::grammar {

// Returns the decoded content of a valid string in JSON's or Python's quoting.
std::string Unquote(std::string_view text);

enum class Escapes : bool { kAny, kNone };

class StringMachine : public Machine {
 public:
  // Returns the bytes of the characters that the alphabet can write, plainly or as escapes.
  static ByteSet WritableBytes(const ByteSet& alphabet);

  // The machine's terms go to `terms`. All must outlive it.
  StringMachine(const Quoting& quoting, Contents& contents, TermPool& terms, Budget& budget);

  // Returns a term for the strings whose content matches `content` but not `excluded`, which must
  // be finite. Escapes::kNone is for content that is all ASCII and needs no escapes.
  TermId Strings(TermId content, TermId excluded, const Bounds& length,
                 Escapes escapes = Escapes::kAny);
  // Returns true only if `term` is this machine's, and can still become at least two different
  // strings.
  bool HasSeveralValues(TermId term);

  TermId Derive(int64_t state, uint8_t byte, TermPool& terms) override;
  ByteSet EquivalentBytes(int64_t state, uint8_t byte) override;
  std::optional<std::string> Shortest(int64_t state) override;
  std::optional<TermId> Clamp(int64_t state, int64_t horizon_bytes) override;
  int Run(int64_t state, TextClass text_class) override;
  std::optional<Superset> Widen(int64_t state) override;

 private:
  // What comes next.
  enum class Phase : uint8_t { kOpening, kCharacter, kTail, kEscape };

  struct State {
    TermId content;
    TermId excluded;
    Bounds length;  // The remaining length, not counting an unfinished character.
    Escapes escapes = Escapes::kAny;
    Phase phase = Phase::kOpening;
    // kOpening: the bytes read. kTail: the bytes left. kEscape: the bytes read after the backslash.
    uint8_t count = 0;
    uint32_t value = 0;  // kTail: the lead byte, if it limits the next. kEscape: the hex digits.
    char closer = 0;     // The closer's first byte.
    uint8_t forbidden_size = 0;  // How much of the forbidden text the content ends in.
  };

  TermId TermOf(const State& state);
  TermId Language(const State& state);
  int RunOfContent(const State& from, TextClass text_class);
  bool CanMatchAfterAnyText(TermId content);
  bool IsLive(const State& state);
  ByteSet NextBytes(const State& state) const;
  State After(State state, std::string_view decoded);
  TermId AfterOpeningByte(State state, uint8_t byte);
  TermId AfterContentByte(State next, uint8_t byte);
  // The bytes that do more than go into the content.
  ByteSet SpecialBytes(const State& state) const;
  TermId AfterEscapeByte(State state, uint8_t byte);
  // The characters that an escape can still become.
  static std::vector<CharSet::Range> Reach(const State& state);
  void SplitClasses(TermPool& terms) override;

  const Quoting& quoting_;
  const Fingerprint quoting_fingerprint_;
  Contents& contents_;
  TermPool& terms_;
  Budget& budget_;
  bool writes_any_character_;  // By an escape, or because the quoting needs none.
  size_t split_class_count_ = 0;
  std::vector<State> states_;
  FingerprintMap<TermId> known_;
};

}  // namespace lockstep::grammar
