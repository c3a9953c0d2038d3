#include "grammar_service/schema/patterns.h"

#include <algorithm>
#include <utility>

#include "grammar_service/regex/deriver.h"
#include "grammar_service/regex/mask_cost.h"

namespace lockstep::grammar {
namespace {

using RegexKind = Regex::Kind;

enum class Side { kStart, kEnd };

bool IsAnchor(const Regex& regex, Side side) {
  if (side == Side::kEnd) return regex.kind == RegexKind::kTextEnd;
  return regex.kind == RegexKind::kBehind && regex.polarity == Polarity::kNegative &&
         regex.characters == ~CharSet();
}

// Whether every match is anchored at that side of the text.
bool IsAnchored(const Regex& regex, Side side) {
  const auto is_anchored = [&](const Regex& part) { return IsAnchored(part, side); };
  if (regex.kind == RegexKind::kAlternatives) return std::ranges::all_of(regex.parts, is_anchored);
  if (regex.kind != RegexKind::kSequence || regex.parts.empty()) return IsAnchor(regex, side);
  return is_anchored(side == Side::kStart ? regex.parts.front() : regex.parts.back());
}

// Removes the anchors, because a term without lookarounds is much quicker to match.
void DropAnchors(Regex& regex, Side side) {
  if (IsAnchor(regex, side)) {
    regex = {};
  } else if (regex.kind == RegexKind::kAlternatives) {
    for (Regex& part : regex.parts) DropAnchors(part, side);
  } else if (regex.kind == RegexKind::kSequence && !regex.parts.empty()) {
    DropAnchors(side == Side::kStart ? regex.parts.front() : regex.parts.back(), side);
  }
}

bool Looks(const Regex& regex) {
  return regex.kind == RegexKind::kAhead || regex.kind == RegexKind::kBehind ||
         regex.kind == RegexKind::kTextEnd || std::ranges::any_of(regex.parts, Looks);
}

}  // namespace

absl::StatusOr<TermId> Patterns::Search(std::string_view pattern) {
  ASSIGN_OR_RETURN(const TermId term, Read(pattern));
  if (!cost_checked_.contains(term))
    RETURN_IF_ERROR(
        CheckMaskCost(term, terms_, {limits_.max_match_steps, limits_.max_lexer_bytes}, budget_));
  cost_checked_.insert(term);
  return term;
}

absl::StatusOr<TermId> Patterns::Read(std::string_view pattern) {
  if (const auto known = known_.find(pattern); known != known_.end()) return known->second;
  const Locator locate = [&](size_t offset_bytes) {
    return fmt::format("character {}", CharacterCount(pattern.substr(0, offset_bytes)) + 1);
  };
  ASSIGN_OR_RETURN(Regex regex, ParseRegex(pattern, locate, limits_.max_nesting_depth, budget_,
                                           {.is_ecma = true, .rust = rust_}));
  ASSIGN_OR_RETURN(const TermId term, Lower(std::move(regex), locate));
  return known_[std::string(pattern)] = term;
}

absl::StatusOr<TermId> Patterns::Lower(Regex regex, const Locator& locate) {
  const bool holds_start = IsAnchored(regex, Side::kStart);
  const bool holds_end = IsAnchored(regex, Side::kEnd);
  if (regex.kind == RegexKind::kAlternatives && !(holds_start && holds_end) && Looks(regex)) {
    TermIds ways;
    for (Regex& part : regex.parts) {
      ASSIGN_OR_RETURN(ways.emplace_back(), Lower(std::move(part), locate));
    }
    return terms_.Union(ways);
  }
  if (holds_start) DropAnchors(regex, Side::kStart);
  if (holds_end) DropAnchors(regex, Side::kEnd);
  // A lookaround must not be tried in the middle of a character.
  const bool skips_characters = !holds_start && Looks(regex);
  if (skips_characters) {
    Regex any = {.kind = RegexKind::kRepeat,
                 .parts = {{.kind = RegexKind::kCharacter, .characters = ~CharSet()}},
                 .max_count = kUnbounded};
    regex = {.parts = {std::move(any), std::move(regex)}};
  }
  ASSIGN_OR_RETURN(TermId term, lowering_.Lower(regex, locate));
  if (!holds_end) term = terms_.StartingWith(term);
  if (!holds_start && !skips_characters) term = terms_.Concat(kAnyText, term);
  return Deriver(terms_, budget_).ResolveLookbehinds(term, kNoByte);
}

}  // namespace lockstep::grammar
