// JSON strings, quotes and escapes included, by what they hold. Lengths are counters, so a limit
// costs nothing however large it is. Not thread-safe.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/regex/machine.h"
#include "grammar_service/schema/contents.h"

namespace lockstep::grammar {

// What a valid JSON string holds.
std::string Unquote(std::string_view text);

enum class Escapes : bool { kAny, kNone };

class StringMachine : public Machine {
 public:
  // The bytes of the characters that can be written, plainly or escaped, with an alphabet.
  static ByteSet WritableBytes(const ByteSet& alphabet);

  // The machine's terms go to `terms`. All three must outlive it.
  StringMachine(Contents& contents, TermPool& terms, Budget& budget);

  // The strings that hold a text of `content` that is none of the finitely many `excluded`.
  // Escapes::kNone is for a content whose characters are all ASCII that needs no escape.
  TermId Strings(TermId content, TermId excluded, const Bounds& length,
                 Escapes escapes = Escapes::kAny);
  // False unless `term` is this machine's, and its texts surely stand for two strings or more.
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
    Bounds length;  // Of what follows the character that has begun, if one has.
    Escapes escapes = Escapes::kAny;
    Phase phase = Phase::kOpening;
    uint8_t count = 0;   // kTail: the bytes left. kEscape: the bytes read after the backslash.
    uint32_t value = 0;  // kTail: the lead byte, if it limits the next. kEscape: the hex digits.
  };

  TermId TermOf(const State& state);
  TermId Language(const State& state);
  bool IsLive(const State& state);
  ByteSet NextBytes(const State& state) const;
  State After(State state, std::string_view decoded);
  TermId AfterEscapeByte(State state, uint8_t byte);
  // The characters that an escape can still become.
  static std::vector<CharSet::Range> Reach(const State& state);
  void SplitClasses(TermPool& terms) override;

  Contents& contents_;
  TermPool& terms_;
  Budget& budget_;
  bool has_unicode_escapes_;
  size_t split_class_count_ = 0;
  std::vector<State> states_;
  absl::flat_hash_map<Fingerprint, TermId> known_;
};

}  // namespace lockstep::grammar
