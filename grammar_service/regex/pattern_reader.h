// The low-level half of the regex parser: a cursor over a pattern that parses characters, escapes
// and character classes. ParseRegex builds on it. Not thread-safe.

#pragma once

#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "common/base/status.h"
#include "common/base/utf8.h"
#include "grammar_service/regex/budget.h"
#include "grammar_service/regex/char_set.h"

namespace lockstep::grammar {

// Turns an offset into a pattern into a location in the user's text, for an error message.
using Locator = std::function<std::string(size_t offset_bytes)>;

// How much is taken over from the syntax of Rust's `regex`, in which Pydantic reads patterns.
enum class RustSyntax {
  kNone,             // As in reading version 1.
  kUnlessAmbiguous,  // POSIX classes, `\x{...}`, `\b{start}` and flags in mid-pattern.
  kAll,              // Nested classes and their operators too, which ECMA-262 reads in another way.
};

struct Dialect {
  // ECMA-262 with the `u` flag, and with what Python adds where that has no other meaning.
  // Otherwise Python's `re`.
  bool is_ecma = false;
  RustSyntax rust = RustSyntax::kUnlessAmbiguous;
  // Only for patterns that the Lark front end has composed. It adds these groups:
  //   (?&A|B)   what both A and B match
  //   (?~A)     any text that A does not match
  //   (?^A)     the matches of A that do not start with a shorter one
  //   (?%A|B|)  any run of the listed parts, in their order
  bool has_operator_groups = false;
};

// Returns Python's dialect under the pool's reading version.
inline Dialect PythonDialect(const TermPool& terms) {
  return {.rust = terms.is_reading_version_1() ? RustSyntax::kNone : RustSyntax::kUnlessAmbiguous};
}

struct PatternFlags {
  bool ecma = false;
  bool ascii = false;
  bool ignore_case = false;
  bool multiline = false;
  bool dot_all = false;
  bool verbose = false;
  bool swaps_greed = false;
};

inline CharSet Single(char32_t code_point) { return {code_point, code_point}; }

// `\d`, `\s` or `\w`, by its letter.
CharSet NamedClass(char letter, PatternFlags flags);

class PatternReader {
 public:
  // The pattern, `locate` and the budget must outlive the reader.
  PatternReader(std::string_view pattern, const Locator& locate, int64_t max_depth, Budget& budget,
                Dialect dialect)
      : pattern_(pattern),
        locate_(locate),
        max_depth_(max_depth),
        budget_(budget),
        dialect_(dialect) {}

 protected:
  static constexpr std::string_view kDigits = "0123456789";

  // What a backslash and the text after it stand for: a character or a class.
  struct Escape {
    CharSet set;
    bool is_class = false;
  };

  bool AtEnd() const { return at_ == pattern_.size(); }
  std::string_view Rest() const { return pattern_.substr(at_); }
  bool NextIsOneOf(std::string_view bytes) const {
    return !AtEnd() && bytes.find(pattern_[at_]) != std::string_view::npos;
  }
  bool Take(std::string_view text) {
    if (!Rest().starts_with(text)) return false;
    at_ += text.size();
    return true;
  }
  std::string_view TakeRun(std::string_view bytes, size_t max_size = std::string_view::npos) {
    const size_t start = at_;
    while (at_ - start < max_size && NextIsOneOf(bytes)) ++at_;
    return pattern_.substr(start, at_ - start);
  }
  // Consumes the text up to and including `last`, and returns the part before `last`.
  std::optional<std::string_view> TakeThrough(char last) {
    const std::string_view text = Rest().substr(0, Rest().find(last));
    at_ += text.size();
    return Take({&last, 1}) ? std::optional(text) : std::nullopt;
  }
  char32_t TakeCharacter() {
    const Utf8Character character = DecodeUtf8(Rest());
    at_ += character.size_bytes;
    return character.code_point;
  }
  absl::Status Refuse(size_t offset_bytes, std::string_view why) const {
    return InvalidArgument("{}: {}", locate_(offset_bytes), why);
  }
  // Returns an error that quotes the text consumed since `start`.
  absl::Status RefuseText(size_t start, std::string_view why) const {
    return Refuse(start, fmt::format("`{}` {}", pattern_.substr(start, at_ - start), why));
  }

  // The `[` at `start` has been taken.
  absl::StatusOr<CharSet> ParseClass(size_t start, PatternFlags flags);
  absl::StatusOr<Escape> ParseCharacter(PatternFlags flags, bool in_class);
  CharSet Folded(const CharSet& set, PatternFlags flags);

  std::string_view pattern_;
  const Locator& locate_;
  int64_t max_depth_;
  Budget& budget_;
  Dialect dialect_;
  size_t at_ = 0;

 private:
  enum class Nesting : bool { kNone, kAsInRust };

  // Parses a class by Rust's rules. Returns nothing unless that is its only sensible meaning.
  std::optional<CharSet> TakeRustClass(PatternFlags flags, int depth);
  // Parses up to the closing `]` or, under Rust's rules, a set operator, and consumes neither.
  absl::StatusOr<CharSet> ParseMembers(size_t start, PatternFlags flags, Nesting nesting,
                                       int depth);
  bool IsAtSetOperator() const;
  // Returns nothing if no POSIX class comes next.
  absl::StatusOr<std::optional<CharSet>> TakePosixClass(PatternFlags flags);
  std::optional<CharSet> TakeProperty();
  absl::StatusOr<Escape> ParseHex(size_t start, size_t digit_count);
  absl::StatusOr<Escape> ParseEcmaUnicode(size_t start);
  absl::StatusOr<Escape> ParseOctal(size_t start, bool in_class);
};

}  // namespace lockstep::grammar
