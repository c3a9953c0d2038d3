#include "grammar_service/schema/partial_formats.h"

#include <fmt/format.h>

#include <string>

namespace lockstep::grammar {
namespace {

constexpr int kMaxGroupDepth = 3;
constexpr std::string_view kRegexEscape = R"(\\[dDsSwWnrt^$\\.*+?()\[\]{}|/])";

// `{2}`, `{2,}` and `{2,10}`, with the smaller count first.
std::string CountedQuantifier() {
  std::string ranges = R"([1-9]?\d,[1-9]\d\d|\d,[1-9]\d)";
  for (int digit = 0; digit <= 9; ++digit) {
    ranges += fmt::format("|{0},[{0}-9]", digit);
    if (digit > 0 && digit < 9) ranges += fmt::format(R"(|{}\d,[{}-9]\d)", digit, digit + 1);
    for (int units = 0; units <= 9 && digit > 0; ++units)
      ranges += fmt::format("|{0}{1},{0}[{1}-9]", digit, units);
  }
  return fmt::format(R"(\{{((0|[1-9]\d{{0,2}}),?|{})\}})", ranges);
}

// A hyphen that makes no range stands last, or is escaped.
std::string CharacterClass() {
  std::string ranges;
  for (const std::string_view span : {"09", "AZ", "az"}) {
    for (char first = span[0]; first <= span[1]; ++first)
      ranges += fmt::format("|{0}-[{0}-{1}]", first, span[1]);
  }
  const std::string member = fmt::format(R"([^\0-\x1F\[\]\\^-]|{}|\\-{})", kRegexEscape, ranges);
  return fmt::format(R"(\[\^?({0})({0}|\^)*-?\])", member);
}

// In Punycode no such label passes 62 bytes.
constexpr std::string_view kWideLabel =
    R"([a-z0-9ß-öø-ÿ]([a-z0-9ß-öø-ÿ-]{0,17}[a-z0-9ß-öø-ÿ])?)"
    R"(|[a-z0-9ß-öø-ÿăąćčďęěğłńňőřśşšťůűźżžά-ώа-џ]{1,14}|[a-z0-9ぁ-ゖァ-ヺー一-龥가-힣]{1,9})";

std::string IdnHostname() {
  // A label has no hyphens in its third and fourth places, and the mark `ー` does not start one.
  const auto label = [](int max_size) {
    return fmt::format("[A-Za-z0-9]([A-Za-z0-9-]{{0,{}}}[A-Za-z0-9])?", max_size - 2);
  };
  return fmt::format(R"({0}{1}(\.{0}{1})*|{0}({2}|{3})(\.{0}({2}|{3})){{0,3}})",
                     R"((?![^.][^.]--|ー))", label(63), label(60), kWideLabel);
}

}  // namespace

TermId RegexTexts(Patterns& patterns) {
  TermPool& terms = patterns.terms();
  const TermId quantifier = patterns.Whole(fmt::format(R"((([*+?]|{})\??)?)", CountedQuantifier()));
  const TermId single = patterns.Whole(
      fmt::format(R"([^\0-\x1F\\^$|?*+()\[\]{{}}]|{}|{})", kRegexEscape, CharacterClass()));
  const TermId unrepeated = patterns.Whole(R"([|^$]|\\[bB])");
  TermId whole = kNoText;
  for (int depth = 0; depth <= kMaxGroupDepth; ++depth) {
    const TermId inside = terms.Concat(whole, terms.Literal(")"));
    const TermId atom = terms.Union({single, terms.Concat(patterns.Whole(R"(\((\?:)?)"), inside)});
    const TermId lookahead = terms.Concat(patterns.Whole(R"(\(\?[=!])"), inside);
    whole = terms.Repeat(terms.Union({terms.Concat(atom, quantifier), unrepeated, lookahead}), 0,
                         kUnbounded);
  }
  return whole;
}

TermId IdnHostnameTexts(Patterns& patterns) { return patterns.Whole(IdnHostname()); }

TermId IdnEmailTexts(Patterns& patterns) {
  return patterns.Whole(
      fmt::format(R"({0}(\.{0})*@({1}))", R"([\p{L}0-9!#$%&'*+/=?^_`{|}~-]+)", IdnHostname()));
}

}  // namespace lockstep::grammar
