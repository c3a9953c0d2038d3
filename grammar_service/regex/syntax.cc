#include "grammar_service/regex/syntax.h"

#include <algorithm>
#include <charconv>
#include <optional>
#include <utility>

namespace lockstep::grammar {
namespace {

using RegexKind = Regex::Kind;

using Flags = PatternFlags;

constexpr int64_t kMaxRepeatCount = (int64_t{1} << 32) - 2;  // Python's.
constexpr std::pair<std::string_view, RegexKind> kOperatorGroups[] = {
    {"?&", RegexKind::kAnd},
    {"?~", RegexKind::kNot},
    {"?^", RegexKind::kShortest},
    {"?%", RegexKind::kSubstring}};

Regex Character(CharSet set) {
  return {.kind = RegexKind::kCharacter, .characters = std::move(set)};
}
Regex Sequence(std::vector<Regex> parts) { return {.parts = std::move(parts)}; }
Regex Either(Regex first, Regex second) {
  return {.kind = RegexKind::kAlternatives, .parts = {std::move(first), std::move(second)}};
}
Regex Ahead(Regex body, Polarity polarity = Polarity::kPositive) {
  return {.kind = RegexKind::kAhead, .polarity = polarity, .parts = {std::move(body)}};
}
Regex Behind(CharSet set, Polarity polarity, size_t offset_bytes) {
  return {.kind = RegexKind::kBehind,
          .polarity = polarity,
          .characters = std::move(set),
          .offset_bytes = offset_bytes};
}

CharSet LineEnds(Flags flags) {
  return flags.ecma ? Single('\n') | Single('\r') | CharSet(0x2028, 0x2029) : Single('\n');
}

// The characters that `regex` matches, if it always matches just one.
std::optional<CharSet> AsOneCharacter(const Regex& regex) {
  if (regex.kind == RegexKind::kCharacter) return regex.characters;
  if (regex.kind != RegexKind::kAlternatives) return std::nullopt;
  std::vector<CharSet::Range> ranges;
  for (const Regex& part : regex.parts) {
    const std::optional<CharSet> set = AsOneCharacter(part);
    if (!set) return std::nullopt;
    ranges.insert(ranges.end(), set->ranges().begin(), set->ranges().end());
  }
  return CharSet(std::move(ranges));
}

class RegexParser : public PatternReader {
 public:
  using PatternReader::PatternReader;

  absl::StatusOr<Regex> ParseWhole() {
    Flags flags = {.ecma = dialect_.is_ecma};
    while (TakeFlagGroup(flags)) continue;
    ASSIGN_OR_RETURN(Regex regex, ParseAlternatives(flags, 0));
    if (!AtEnd()) return Refuse(at_, "`)` closes no group");
    return regex;
  }

 private:
  bool knows_rust() const { return dialect_.rust != RustSyntax::kNone; }

  // Parses flag letters, such as `i` or `s-i`.
  void ReadFlags(Flags& flags) {
    const auto set = [&](std::string_view letters, bool value) {
      for (const char letter : letters) {
        if (letter == 'a' || letter == 'u') flags.ascii = (letter == 'a') == value;
        if (letter == 'i') flags.ignore_case = value;
        if (letter == 'm') flags.multiline = value;
        if (letter == 's') flags.dot_all = value;
        if (letter == 'x') flags.verbose = value;
        if (letter == 'U') flags.swaps_greed = value;
      }
    };
    set(TakeRun(knows_rust() ? "aimsuxU" : "aimsux"), true);
    if (Take("-")) set(TakeRun(knows_rust() ? "imsuxU" : "imsx"), false);
  }

  // Takes a group of flags alone, such as `(?i)`, if one is next.
  bool TakeFlagGroup(Flags& flags) {
    const size_t start = at_;
    if (!Take("(?")) return false;
    Flags changed = flags;
    ReadFlags(changed);
    const bool clears = pattern_.substr(start, at_ - start).find('-') != std::string_view::npos;
    if (at_ > start + 2 && (knows_rust() || !clears) && Take(")")) {
      flags = changed;
      return true;
    }
    at_ = start;
    return false;
  }

  void SkipComments(Flags flags) {
    while (true) {
      if (flags.verbose) TakeRun(" \t\n\r\v\f");
      if (flags.verbose && Take("#")) {
        TakeThrough('\n');
      } else if (Rest().starts_with("(?#") && Rest().find(')') != std::string_view::npos) {
        TakeThrough(')');
      } else {
        return;
      }
    }
  }

  absl::StatusOr<Regex> ParseAlternatives(Flags flags, int depth) {
    if (depth > max_depth_) {
      return ResourceExhausted("{}: groups nest deeper than the limit of {} (max_nesting_depth)",
                               locate_(at_), max_depth_);
    }
    Regex whole = {.kind = RegexKind::kAlternatives};
    do {
      std::vector<Regex> parts;
      for (SkipComments(flags); !AtEnd() && !NextIsOneOf("|)"); SkipComments(flags)) {
        // Such flags apply until the end of the group.
        if (knows_rust() && TakeFlagGroup(flags)) continue;
        ASSIGN_OR_RETURN(Regex atom, ParseAtom(flags, depth));
        if (!budget_.Spend(10 + atom.characters.ranges().size())) return budget_.status();
        SkipComments(flags);
        RETURN_IF_ERROR(ParseQuantifier(flags, atom));
        parts.push_back(std::move(atom));
      }
      if (!budget_.Spend(10)) return budget_.status();
      whole.parts.push_back(parts.size() == 1 ? std::move(parts[0]) : Sequence(std::move(parts)));
    } while (Take("|"));
    if (whole.parts.size() == 1) return std::move(whole.parts[0]);
    return whole;
  }

  // Takes a quantifier if one is next. A brace that starts none is an ordinary character.
  std::optional<std::pair<int64_t, int64_t>> TakeCounts() {
    if (Take("*")) return std::pair(0, kUnbounded);
    if (Take("+")) return std::pair(1, kUnbounded);
    if (Take("?")) return std::pair(0, 1);
    const size_t start = at_;
    if (Rest().starts_with("{}") || !Take("{")) return std::nullopt;
    const auto count = [](std::string_view digits, int64_t if_absent) {
      int64_t value = kMaxRepeatCount + 1;
      std::from_chars(digits.begin(), digits.end(), value);
      return digits.empty() ? if_absent : std::min(value, kMaxRepeatCount + 1);
    };
    const std::string_view low = TakeRun(kDigits);
    const std::string_view high = Take(",") ? TakeRun(kDigits) : low;
    if (Take("}")) return std::pair(count(low, 0), count(high, kUnbounded));
    at_ = start;
    return std::nullopt;
  }

  absl::Status ParseQuantifier(Flags flags, Regex& atom) {
    const size_t start = at_;
    const auto counts = TakeCounts();
    if (!counts) return absl::OkStatus();
    const auto [min_count, max_count] = *counts;
    if (min_count > kMaxRepeatCount || max_count == kMaxRepeatCount + 1) {
      return RefuseText(start, fmt::format("counts past the limit of {}", kMaxRepeatCount));
    }
    if (min_count > max_count) return RefuseText(start, "has its larger count first");
    if (Take("+")) return RefuseText(start, "is a possessive quantifier, which is not supported");
    Regex repeat = {.kind = RegexKind::kRepeat,
                    .greed = Take("?") != flags.swaps_greed ? Greed::kLazy : Greed::kGreedy,
                    .min_count = min_count,
                    .max_count = max_count};
    repeat.parts.push_back(std::move(atom));
    atom = std::move(repeat);
    return absl::OkStatus();
  }

  absl::StatusOr<Regex> ParseAtom(Flags flags, int depth) {
    const size_t start = at_;
    if (TakeCounts()) return RefuseText(start, "has nothing to repeat");
    if (Take("(")) return ParseGroup(start, flags, depth);
    if (Take("[")) {
      ASSIGN_OR_RETURN(CharSet set, ParseClass(start, flags));
      return Character(std::move(set));
    }
    if (Take(".")) return Character(flags.dot_all ? ~CharSet() : ~LineEnds(flags));
    if (std::optional<Regex> anchor = TakeAnchor(flags)) return *std::move(anchor);
    ASSIGN_OR_RETURN(const Escape escape, ParseCharacter(flags, /*in_class=*/false));
    return Character(escape.is_class ? escape.set : Folded(escape.set, flags));
  }

  std::optional<Regex> TakeAnchor(Flags flags) {
    const size_t start = at_;
    Regex text_end = {.kind = RegexKind::kTextEnd};
    if (flags.multiline && Take("^")) return Behind(~Single('\n'), Polarity::kNegative, start);
    if (Take("^") || Take("\\A")) return Behind(~CharSet(), Polarity::kNegative, start);
    if (Take("\\Z") || Take("\\z")) return text_end;
    if (Take("$")) {
      if (flags.ecma && !flags.multiline) return text_end;
      const Regex newline = Character(Single('\n'));
      return Ahead(Either(text_end, flags.multiline ? newline : Sequence({newline, text_end})));
    }
    const bool is_boundary = Take("\\b");
    if (!is_boundary && !Take("\\B")) return std::nullopt;
    const CharSet word = NamedClass('w', flags);
    budget_.Spend(4 * word.ranges().size());
    const auto behind = [&](bool is_word) {
      Regex half = Behind(word, is_word ? Polarity::kPositive : Polarity::kNegative, start);
      half.is_word_boundary = true;
      return half;
    };
    const auto ahead = [&](bool is_word) {
      return Ahead(Character(word), is_word ? Polarity::kPositive : Polarity::kNegative);
    };
    if (is_boundary && knows_rust()) {
      if (Take("{start}")) return Sequence({behind(false), ahead(true)});
      if (Take("{end}")) return Sequence({behind(true), ahead(false)});
      if (Take("{start-half}")) return behind(false);
      if (Take("{end-half}")) return ahead(false);
    }
    return Either(Sequence({behind(true), ahead(!is_boundary)}),
                  Sequence({behind(false), ahead(is_boundary)}));
  }

  absl::StatusOr<Regex> ParseGroup(size_t start, Flags flags, int depth) {
    if (dialect_.has_operator_groups) {
      for (const auto& [mark, kind] : kOperatorGroups) {
        if (Take(mark)) return ParseOperatorGroup(kind, start, flags, depth);
      }
    }
    const bool is_ahead = Take("?=") || Take("?!");
    const bool is_behind = !is_ahead && (Take("?<=") || Take("?<!"));
    const Polarity polarity = pattern_[at_ - 1] == '!' ? Polarity::kNegative : Polarity::kPositive;
    if (!is_ahead && !is_behind) RETURN_IF_ERROR(ParseGroupOpening(start, flags));
    ASSIGN_OR_RETURN(Regex body, ParseAlternatives(flags, depth + 1));
    if (!Take(")")) return Refuse(start, "this `(` is never closed");
    if (is_ahead) return Ahead(std::move(body), polarity);
    if (!is_behind) return body;
    const std::optional<CharSet> set = AsOneCharacter(body);
    Regex behind = Behind(set.value_or(CharSet()), polarity, start);
    if (!set) behind.parts.push_back(std::move(body));
    return behind;
  }

  absl::StatusOr<Regex> ParseOperatorGroup(RegexKind kind, size_t start, Flags flags, int depth) {
    ASSIGN_OR_RETURN(Regex body, ParseAlternatives(flags, depth + 1));
    if (!Take(")")) return Refuse(start, "this `(` is never closed");
    if (body.HasLookaround())
      return Refuse(start, "a lookaround is not supported under `&`, `~`, lazy, suffix or stop");
    if (kind == RegexKind::kAnd || kind == RegexKind::kSubstring)
      return Regex{.kind = kind, .parts = std::move(body.parts)};
    Regex whole = {.kind = kind};
    whole.parts.push_back(std::move(body));
    if (kind == RegexKind::kShortest) return whole;
    Regex text = {
        .kind = RegexKind::kRepeat, .parts = {Character(~CharSet())}, .max_count = kUnbounded};
    return Regex{.kind = RegexKind::kAnd, .parts = {std::move(text), std::move(whole)}};
  }

  absl::Status ParseGroupOpening(size_t start, Flags& flags) {
    if (!Take("?")) return absl::OkStatus();
    if (Take("P=")) return RefuseText(start, "starts a backreference, which is not supported");
    if (Take(">")) return RefuseText(start, "starts an atomic group, which is not supported");
    if (Take("(")) return RefuseText(start, "starts a conditional group, which is not supported");
    if (Take("P<") || Take("<")) {
      return TakeThrough('>') ? absl::OkStatus() : Refuse(start, "this group's name has no end");
    }
    ReadFlags(flags);
    if (Take(":")) return absl::OkStatus();
    if (!AtEnd()) TakeCharacter();
    return RefuseText(start, "starts no known kind of group");
  }
};

}  // namespace

Regex::Width Regex::Measure() const {
  const auto sum = [](int64_t a, int64_t b) { return a > kUnbounded - b ? kUnbounded : a + b; };
  const auto product = [](int64_t a, int64_t b) {
    return b != 0 && a > kUnbounded / b ? kUnbounded : a * b;
  };
  if (kind == RegexKind::kCharacter) return {1, 1};
  if (kind == RegexKind::kAhead || kind == RegexKind::kBehind) return {};
  if (kind == RegexKind::kNot || kind == RegexKind::kSubstring) return {0, kUnbounded};
  if (kind == RegexKind::kAnd) return parts[0].Measure();
  Width width = {.min = kind == RegexKind::kAlternatives ? kUnbounded : 0};
  for (const Regex& part : parts) {
    const Width inner = part.Measure();
    if (kind == RegexKind::kAlternatives) {
      width = {std::min(width.min, inner.min), std::max(width.max, inner.max)};
    } else if (kind == RegexKind::kRepeat) {
      width = {product(inner.min, min_count), product(inner.max, max_count)};
    } else {
      width = {sum(width.min, inner.min), sum(width.max, inner.max)};
    }
  }
  return width;
}

bool Regex::Has(Kind wanted) const {
  return kind == wanted ||
         std::ranges::any_of(parts, [&](const Regex& part) { return part.Has(wanted); });
}

std::string WithoutOuterAnchors(std::string_view pattern) {
  std::string rest;
  int depth = 0;
  bool is_in_class = false;
  bool is_at_start = true;
  for (size_t at = 0; at < pattern.size();) {
    const std::string_view item = pattern.substr(at, pattern[at] == '\\' ? 2 : 1);
    at += item.size();
    const bool is_outermost = depth == 0 && !is_in_class;
    const bool is_at_end = is_outermost && (at == pattern.size() || pattern[at] == '|');
    if (!(is_at_start && (item == "^" || item == "\\A")) &&
        !(is_at_end && (item == "$" || item == "\\z" || item == "\\Z"))) {
      rest += item;
    }
    if (item == "[" || item == "]") is_in_class = item == "[";
    if (!is_in_class) depth += item == "(" ? 1 : item == ")" ? -1 : 0;
    const bool ends_flags = item == ")" && depth == 0 && rest.starts_with("(?") &&
                            rest.find_first_not_of("aimsuxU", 2) == rest.size() - 1;
    is_at_start = (is_outermost && item == "|") || ends_flags;
  }
  return rest;
}

absl::StatusOr<Regex> ParseRegex(std::string_view pattern, const Locator& locate, int64_t max_depth,
                                 Budget& budget, Dialect dialect) {
  return RegexParser(pattern, locate, max_depth, budget, dialect).ParseWhole();
}

}  // namespace lockstep::grammar
