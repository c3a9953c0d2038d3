#include "grammar_service/regex/pattern_reader.h"

#include <algorithm>
#include <cctype>
#include <charconv>
#include <utility>

#include "grammar_service/regex/unicode_properties.h"

namespace lockstep::grammar {
namespace {

constexpr int kCaseFoldingSteps = 500;
constexpr int kStepsPerClass = 1000;
constexpr std::string_view kSetOperators[] = {"&&", "--", "~~"};

std::optional<CharSet> PosixClass(std::string_view name) {
  // Each name has a string of character pairs: the first and the last of each range.
  constexpr std::pair<std::string_view, std::string_view> kClasses[] = {
      {"alnum", "09AZaz"},
      {"alpha", "AZaz"},
      {"ascii", {"\0\x7F", 2}},
      {"blank", "\t\t  "},
      {"cntrl", {"\0\x1F\x7F\x7F", 4}},
      {"digit", "09"},
      {"graph", "!~"},
      {"lower", "az"},
      {"print", " ~"},
      {"punct", "!/:@[`{~"},
      {"space", "\t\r  "},
      {"upper", "AZ"},
      {"word", "09AZ__az"},
      {"xdigit", "09AFaf"}};
  for (const auto& [known, edges] : kClasses) {
    if (known != name) continue;
    CharSet set;
    for (size_t i = 0; i < edges.size(); i += 2) set = set | CharSet(edges[i], edges[i + 1]);
    return set;
  }
  return std::nullopt;
}

// Whether the text has an unmatched `]` when classes are read as not nesting, which ECMA-262
// forbids. A POSIX class counts as one member.
bool HasLoneBracket(std::string_view text) {
  bool is_in_class = false;
  for (size_t at = 0; at < text.size(); at += text[at] == '\\' ? 2 : 1) {
    if (is_in_class && text.substr(at, 2) == "[:") {
      if (const size_t end = text.find(":]", at + 2); end != std::string_view::npos) at = end + 1;
    } else if (text[at] == ']' && !is_in_class) {
      return true;
    } else if (text[at] == '[' || text[at] == ']') {
      is_in_class = text[at] == '[';
    }
  }
  return false;
}

}  // namespace

CharSet NamedClass(char letter, PatternFlags flags) {
  if (flags.ecma && letter == 's') {
    return CharSet({{'\t', '\r'},
                    {' ', ' '},
                    {0xA0, 0xA0},
                    {0x1680, 0x1680},
                    {0x2000, 0x200A},
                    {0x2028, 0x2029},
                    {0x202F, 0x202F},
                    {0x205F, 0x205F},
                    {0x3000, 0x3000},
                    {0xFEFF, 0xFEFF}});
  }
  if (!flags.ascii && !flags.ecma) {
    return letter == 'd'   ? CharSet::Digits()
           : letter == 's' ? CharSet::Spaces()
                           : CharSet::WordCharacters();
  }
  if (letter == 'd') return {'0', '9'};
  if (letter == 's') return CharSet('\t', '\r') | Single(' ');
  return CharSet('0', '9') | CharSet('A', 'Z') | CharSet('a', 'z') | Single('_');
}

absl::StatusOr<CharSet> PatternReader::ParseClass(size_t start, PatternFlags flags) {
  if (dialect_.rust == RustSyntax::kAll) {
    if (std::optional<CharSet> set = TakeRustClass(flags, 0)) return *std::move(set);
    at_ = start + 1;
  }
  const bool negated = Take("^");
  CharSet set;
  if (!flags.ecma || !NextIsOneOf("]")) {
    ASSIGN_OR_RETURN(set, ParseMembers(start, flags, Nesting::kNone, 0));
  }
  Take("]");
  return negated ? ~set : set;
}

bool PatternReader::IsAtSetOperator() const {
  return std::ranges::count(kSetOperators, Rest().substr(0, 2)) > 0;
}

// In `[\w--_]` the author meant a set operator, but in `[+--/]` a range of characters. So an
// operator is recognized only between sets that share a character.
std::optional<CharSet> PatternReader::TakeRustClass(PatternFlags flags, int depth) {
  const size_t start = at_ - 1;
  const bool negated = Take("^");
  size_t head_size = 0;
  while (head_size < Rest().size() && Rest()[head_size] != ']')
    head_size += Rest()[head_size] == '\\' ? 2 : 1;
  const std::string_view head = Rest().substr(0, head_size);
  const auto is_in_head = [&](std::string_view text) {
    return head.find(text) != std::string_view::npos;
  };
  if (depth > max_depth_ || head.empty() ||
      (depth == 0 && !is_in_head("[") && std::ranges::none_of(kSetOperators, is_in_head))) {
    return std::nullopt;
  }
  flags.ecma = false;  // Rust's `\w` and `\d` follow Unicode.
  bool is_rust = depth > 0;
  absl::StatusOr<CharSet> set = ParseMembers(at_, flags, Nesting::kAsInRust, depth);
  for (; set.ok() && !Take("]"); is_rust = true) {
    const char operation = pattern_[at_];
    at_ += 2;
    if (NextIsOneOf("]")) return std::nullopt;
    const absl::StatusOr<CharSet> right = ParseMembers(at_, flags, Nesting::kAsInRust, depth);
    const CharSet both = right.ok() ? *set & *right : CharSet();
    if (both.empty() || !budget_.Spend(kStepsPerClass)) return std::nullopt;
    set = operation == '&' ? both : (operation == '-' ? *set : *set | *right) & ~both;
  }
  if (!set.ok() || (!is_rust && !HasLoneBracket(pattern_.substr(start, at_ - start))))
    return std::nullopt;
  return negated ? ~*set : *set;
}

absl::StatusOr<std::optional<CharSet>> PatternReader::TakePosixClass(PatternFlags flags) {
  const size_t start = at_;
  if ((dialect_.rust == RustSyntax::kNone && !flags.ecma) || !Take("[:")) return std::nullopt;
  const bool negated = dialect_.rust != RustSyntax::kNone && Take("^");
  const std::string_view name = TakeRun("abcdefghijklmnopqrstuvwxyz");
  if (name.empty() || !Take(":]")) {
    at_ = start;
    return std::nullopt;
  }
  const std::optional<CharSet> set = PosixClass(name);
  if (!set || dialect_.rust == RustSyntax::kNone)
    return RefuseText(start, "is no known POSIX class");
  return negated ? ~Folded(*set, flags) : Folded(*set, flags);
}

absl::StatusOr<CharSet> PatternReader::ParseMembers(size_t start, PatternFlags flags,
                                                    Nesting nesting, int depth) {
  const auto is_at_operator = [&] { return nesting == Nesting::kAsInRust && IsAtSetOperator(); };
  std::vector<CharSet::Range> written;
  CharSet named;
  do {
    if (AtEnd()) return Refuse(start, "this `[` is never closed");
    const size_t member_start = at_;
    ASSIGN_OR_RETURN(std::optional<CharSet> inner, TakePosixClass(flags));
    if (!inner && nesting == Nesting::kAsInRust && Take("[")) {
      inner = TakeRustClass(flags, depth + 1);
      if (!inner) return Refuse(member_start, "this `[` starts no class");
    }
    if (inner) {
      if (!budget_.Spend(kStepsPerClass)) return budget_.status();
      named = named | *inner;
      continue;
    }
    ASSIGN_OR_RETURN(const Escape low, ParseCharacter(flags, /*in_class=*/true));
    if (!budget_.Spend(low.is_class ? kStepsPerClass : 1)) return budget_.status();
    if (Rest().size() > 1 && !Rest().starts_with("-]") && !is_at_operator() && Take("-")) {
      ASSIGN_OR_RETURN(const Escape high, ParseCharacter(flags, /*in_class=*/true));
      if (flags.ecma && (low.is_class || high.is_class)) {
        named = named | low.set | Single('-') | high.set;
        continue;
      }
      if (low.is_class || high.is_class || low.set > high.set) {
        return RefuseText(member_start, "is not a range of characters");
      }
      written.push_back({low.set.ranges()[0].first, high.set.ranges()[0].first});
    } else if (low.is_class) {
      named = named | low.set;
    } else {
      written.push_back(low.set.ranges()[0]);
    }
  } while (!NextIsOneOf("]") && !is_at_operator());
  return Folded(CharSet(std::move(written)), flags) | named;
}

CharSet PatternReader::Folded(const CharSet& set, PatternFlags flags) {
  if (!flags.ignore_case) return set;
  budget_.Spend(kCaseFoldingSteps);
  const CharSet ascii(0, 0x7F);
  return flags.ascii ? set | ((set & ascii).WithOtherCases() & ascii) : set.WithOtherCases();
}

absl::StatusOr<PatternReader::Escape> PatternReader::ParseCharacter(PatternFlags flags,
                                                                    bool in_class) {
  const size_t start = at_;
  if (!Take("\\")) return Escape{Single(TakeCharacter())};
  if (AtEnd()) return Refuse(start, "the pattern ends in a backslash");
  if (NextIsOneOf(kDigits)) return ParseOctal(start, in_class);
  const char32_t letter = TakeCharacter();
  const char32_t lower = letter | 0x20;
  if (lower < 'a' || lower > 'z') return Escape{Single(letter)};
  if (const size_t i = std::string_view("abtnvfr").find(letter); i != std::string_view::npos) {
    return Escape{Single('\a' + i)};
  }
  const bool takes_braces = (flags.ecma && letter == 'u') ||
                            (dialect_.rust != RustSyntax::kNone && (letter == 'x' || lower == 'u'));
  if (takes_braces && Take("{")) {
    ASSIGN_OR_RETURN(Escape escape, ParseHex(start, std::clamp<size_t>(Rest().find('}'), 1, 8)));
    if (!Take("}")) return RefuseText(start, "is not a character");
    return escape;
  }
  if (flags.ecma && letter == 'u') return ParseEcmaUnicode(start);
  if (flags.ecma && letter == 'c' && !AtEnd() &&
      std::isalpha(static_cast<uint8_t>(Rest()[0])) != 0) {
    return Escape{Single(TakeCharacter() % 32)};
  }
  if (letter == 'x' || lower == 'u') {
    return ParseHex(start, letter == 'x' ? 2 : letter == 'u' ? 4 : 8);
  }
  std::optional<CharSet> set;
  if (lower == 'd' || lower == 's' || lower == 'w') set = NamedClass(lower, flags);
  if (lower == 'p' && !AtEnd()) {
    set = TakeProperty();
    if (!set) return RefuseText(start, "is an escape for no known Unicode property");
  }
  if (!set) return RefuseText(start, "is not a supported escape");
  return Escape{letter == lower ? *set : ~*set, /*is_class=*/true};
}

// What follows `\p`: one letter, or a name in braces, which `^` may negate.
std::optional<CharSet> PatternReader::TakeProperty() {
  const size_t start = at_;
  if (TakeCharacter() != '{') return UnicodeProperty(pattern_.substr(start, at_ - start));
  const bool is_negated = Take("^");
  const std::optional<CharSet> set = UnicodeProperty(TakeThrough('}').value_or(""));
  return set && is_negated ? ~*set : set;
}

absl::StatusOr<PatternReader::Escape> PatternReader::ParseHex(size_t start, size_t digit_count) {
  const std::string_view digits = TakeRun("0123456789abcdefABCDEF", digit_count);
  uint32_t value = 0;
  std::from_chars(digits.begin(), digits.end(), value, 16);
  if (digits.size() < digit_count || value > kLastCodePoint) {
    return RefuseText(start, "is not a character");
  }
  return Escape{Single(value)};
}

absl::StatusOr<PatternReader::Escape> PatternReader::ParseEcmaUnicode(size_t start) {
  ASSIGN_OR_RETURN(Escape first, ParseHex(start, 4));
  const char32_t high = first.set.ranges()[0].first - 0xD800;
  const size_t end = at_;
  if (high < 0x400 && Take("\\u")) {
    ASSIGN_OR_RETURN(const Escape second, ParseHex(end, 4));
    const char32_t low = second.set.ranges()[0].first - 0xDC00;
    if (low < 0x400) return Escape{Single(0x10000 + (high << 10) + low)};
    at_ = end;
  }
  return first;
}

absl::StatusOr<PatternReader::Escape> PatternReader::ParseOctal(size_t start, bool in_class) {
  const std::string_view digits = TakeRun("01234567", 3);
  if (!in_class && digits.size() < 3 && !digits.starts_with('0')) {
    TakeRun(kDigits, 1);
    return RefuseText(start, "is a backreference, which is not supported");
  }
  uint32_t value = 0;
  std::from_chars(digits.begin(), digits.end(), value, 8);
  if (digits.empty() || value > 0xFF) return RefuseText(start, "is not an octal escape");
  return Escape{Single(value)};
}

}  // namespace lockstep::grammar
