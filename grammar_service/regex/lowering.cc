#include "grammar_service/regex/lowering.h"

#include <algorithm>
#include <ranges>

#include "grammar_service/regex/deriver.h"

namespace lockstep::grammar {
namespace {

using RegexKind = Regex::Kind;

bool LooksAhead(const Regex& regex) {
  return regex.Has(RegexKind::kAhead) || regex.Has(RegexKind::kTextEnd);
}

}  // namespace

absl::StatusOr<TermId> RegexLowering::Lower(const Regex& regex, const Locator& locate) {
  locate_ = locate;
  const Before start;
  return LowerPart(regex, regex.Has(RegexKind::kBehind) ? &start : nullptr);
}

RegexLowering::Before RegexLowering::After(const Regex& regex, const Before& before) {
  if (!budget_.Spend(5 + before.characters.ranges().size() + regex.characters.ranges().size())) {
    return {};
  }
  if (regex.kind == RegexKind::kCharacter) return {regex.characters, before.min_length + 1};
  if (regex.kind == RegexKind::kAlternatives || regex.kind == RegexKind::kRepeat) {
    CharSet any =
        regex.kind == RegexKind::kRepeat && regex.min_count == 0 ? before.characters : CharSet();
    for (const Regex& part : regex.parts) {
      budget_.Spend(any.ranges().size());
      any = any | After(part, before).characters;
    }
    return {any, before.min_length + std::min<int64_t>(regex.Measure().min, kLongest)};
  }
  if (regex.kind >= RegexKind::kAnd) return {~CharSet(), before.min_length};
  Before after = before;
  if (regex.kind == RegexKind::kSequence) {
    for (const Regex& part : regex.parts) after = After(part, after);
  }
  return after;
}

absl::StatusOr<TermId> RegexLowering::LowerPart(const Regex& regex, const Before* before) {
  if (budget_.spent()) return budget_.status();
  if (regex.kind == RegexKind::kBehind) return LowerBehind(regex, *before);
  if (regex.kind == RegexKind::kTextEnd) return terms_.Ahead(kEmptyText, Polarity::kPositive);
  if (regex.kind == RegexKind::kCharacter) return TermOf(regex.characters);

  Before here = before != nullptr ? *before : Before();
  if (before != nullptr && regex.kind == RegexKind::kRepeat && regex.max_count > 1) {
    here.characters = here.characters | After(regex, here).characters;
  }
  TermIds parts;
  for (const Regex& part : regex.parts) {
    ASSIGN_OR_RETURN(parts.emplace_back(), LowerPart(part, before != nullptr ? &here : nullptr));
    if (before != nullptr && regex.kind == RegexKind::kSequence) here = After(part, here);
  }
  if (regex.kind == RegexKind::kSequence) return terms_.Sequence(parts);
  if (regex.kind == RegexKind::kAhead)
    return terms_.Ahead(terms_.StartingWith(parts[0]), regex.polarity);
  if (regex.kind == RegexKind::kRepeat) return LowerRepeat(regex, parts[0]);
  if (regex.kind >= RegexKind::kAnd) return LowerOperator(regex.kind, parts);
  return use_ == Use::kTerminal ? terms_.Choice(parts) : terms_.Union(parts);
}

TermId RegexLowering::LowerOperator(RegexKind kind, const TermIds& parts) {
  if (kind == RegexKind::kAnd) return terms_.And(parts);
  if (kind == RegexKind::kNot) return terms_.Not(parts[0]);
  if (kind == RegexKind::kShortest)
    return terms_.And({parts[0], terms_.NotPast(WithoutEmpty(parts[0]))});
  TermIds runs;  // For each part, the runs that start with it.
  for (const TermId part : std::views::reverse(parts)) {
    if (part == kEmptyText) continue;
    runs.push_back(terms_.Concat(part, runs.empty() ? kEmptyText : terms_.Optional(runs.back())));
  }
  return terms_.Optional(terms_.Union(runs));
}

TermId RegexLowering::LowerRepeat(const Regex& regex, TermId body) {
  // If the body can match the empty text, every count stays possible at once, which makes
  // derivatives large. Where the order of matches does not matter, empty iterations are removed.
  const bool counts = regex.min_count > 1 || (regex.max_count > 1 && regex.max_count != kUnbounded);
  if (use_ == Use::kWholeText && counts && terms_[body].nullable && !terms_[body].has_look) {
    const bool stays_plain = terms_[body].is_plain && !terms_.is_reading_version_1();
    return terms_.Repeat(
        stays_plain ? non_empty_.Of(body) : terms_.And({body, terms_.Not(kEmptyText)}), 0,
        regex.max_count);
  }
  return terms_.Repeat(body, regex.min_count, regex.max_count, regex.greed);
}

TermId RegexLowering::TermOf(const CharSet& characters) {
  const auto [entry, is_new] = character_terms_.try_emplace(characters);
  if (is_new) entry->second = characters.ToTerm(terms_);
  return entry->second;
}

absl::StatusOr<TermId> RegexLowering::LowerBehind(const Regex& regex, const Before& before) {
  const auto refuse = [&](std::string_view why) {
    return InvalidArgument("{}: a lookbehind or `^` is not supported {}",
                           locate_(regex.offset_bytes), why);
  };
  const bool is_one_character = regex.parts.empty();
  const int64_t length = is_one_character ? 1 : regex.parts[0].Measure().max;
  const bool leaves_terminal = use_ == Use::kTerminal && before.min_length < length;
  if (leaves_terminal) {
    if (!regex.is_word_boundary) return refuse("where it could look past the start of a terminal");
    if (leading_words_.value_or(regex.characters) != regex.characters) {
      return InvalidArgument("{}: terminals start with `\\b` both with and without `(?a)`",
                             locate_(regex.offset_bytes));
    }
    leading_words_ = regex.characters;
  } else if (is_one_character) {
    if (const auto term = BehindByte(regex.characters, regex.polarity, before)) return *term;
  }
  if (terms_.is_reading_version_1()) return refuse("here by reading version 1");
  if (is_one_character) return Tracking(TermOf(regex.characters), regex.polarity);
  if (LooksAhead(regex.parts[0])) return refuse("around a lookahead, `$` or `\\b`");
  const Before inside = {~CharSet(), std::max<int64_t>(before.min_length - length, 0)};
  ASSIGN_OR_RETURN(const TermId body, LowerPart(regex.parts[0], &inside));
  return Tracking(body, regex.polarity, TermPool::Reach::kFar);
}

// The last byte of a non-ASCII character shows only that it is not ASCII.
std::optional<TermId> RegexLowering::BehindByte(const CharSet& characters, Polarity polarity,
                                                const Before& before) {
  ByteSet bytes;
  for (char32_t ascii = 0; ascii < 0x80; ++ascii) {
    if (characters.Has(ascii)) bytes.Add(ascii);
  }
  const CharSet wide = before.characters & ~CharSet(0, 0x7F);
  if (!(wide & characters).empty()) {
    if (!(wide & ~characters).empty()) return std::nullopt;
    bytes |= ByteSet::Range(0x80, 0xBF);
  }
  return terms_.Behind(terms_.Bytes(bytes), polarity);
}

TermId RegexLowering::Tracking(TermId lookbehind, Polarity polarity, TermPool::Reach reach) {
  const TermId any_bytes = terms_.Repeat(terms_.Bytes(ByteSet::All()), 0, kUnbounded);
  return terms_.Tracker(
      Deriver(terms_, budget_).ResolveLookbehinds(terms_.Concat(any_bytes, lookbehind), kNoByte),
      polarity, reach);
}

TermId RegexLowering::MarkWordEnd(const Regex& terminal) {
  const Before end = After(terminal, {});
  if ((end.characters & *leading_words_).empty()) return kEmptyText;
  const TermId mark = terms_.Ahead(terms_.WordMark(), Polarity::kPositive);
  if ((end.characters & ~*leading_words_).empty()) return mark;
  const auto behind = [&](Polarity polarity) {
    const std::optional<TermId> term = BehindByte(*leading_words_, polarity, end);
    return term ? *term : Tracking(TermOf(*leading_words_), polarity);
  };
  return terms_.Choice(
      {terms_.Concat(behind(Polarity::kPositive), mark), behind(Polarity::kNegative)});
}

}  // namespace lockstep::grammar
