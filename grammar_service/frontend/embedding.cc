#include "grammar_service/frontend/embedding.h"

#include <utility>

#include "grammar_service/schema/quoting.h"

namespace lockstep::grammar {
namespace {

constexpr std::string_view kShortEscaped = "\"\\\b\f\n\r\t";
constexpr std::string_view kShortEscapes = "\"\\bfnrt";
constexpr int kStepsPerEmbeddedCharacter = 200;

Regex OneOf(CharSet characters) {
  return {.kind = Regex::Kind::kCharacter, .characters = std::move(characters)};
}

Regex Spelled(std::string_view ascii) {
  Regex sequence;
  for (const char letter : ascii) sequence.parts.push_back(OneOf(Single(letter)));
  return sequence;
}

// All the ways to write one of `characters`, each of which needs an escape.
Regex Escaped(const CharSet& characters) {
  CharSet letters;
  CharSet last_digits[2];  // Of \u000x and of \u001x.
  for (char32_t character = 0; character <= '\\'; ++character) {
    if (!characters.Has(character)) continue;
    const size_t index = kShortEscaped.find(static_cast<char>(character));
    CharSet& set = index != std::string_view::npos ? letters : last_digits[character / 16];
    set = set | Single(index != std::string_view::npos ? kShortEscapes[index]
                                                       : "0123456789abcdef"[character % 16]);
  }
  Regex ways = {.kind = Regex::Kind::kAlternatives, .parts = {OneOf(letters)}};
  for (const int high : {0, 1}) {
    if (last_digits[high].empty()) continue;
    ways.parts.emplace_back(Spelled(high == 0 ? "u000" : "u001"))
        .parts.push_back(OneOf(last_digits[high]));
  }
  return {.parts = {OneOf(Single('\\')), std::move(ways)}};
}

Regex LineEndInValue() {
  return {.parts = {OneOf(Single('\n')),
                    {.kind = Regex::Kind::kAhead,
                     .polarity = Polarity::kNegative,
                     .parts = {Spelled(kTaggedArgumentEnd.substr(1))}}}};
}

}  // namespace

void Embed(Embedding embedding, Regex& regex, Budget& budget) {
  if (embedding == Embedding::kNone) return;
  for (Regex& part : regex.parts) Embed(embedding, part, budget);
  const bool is_json = embedding == Embedding::kJsonString;
  const CharSet special =
      regex.characters & (is_json ? CharSet(0, 0x1F) | Single('"') | Single('\\') : Single('\n'));
  if (special.empty() || !budget.Spend(kStepsPerEmbeddedCharacter)) return;
  regex = {
      .kind = Regex::Kind::kAlternatives,
      .parts = {OneOf(regex.characters & ~special), is_json ? Escaped(special) : LineEndInValue()}};
}

}  // namespace lockstep::grammar
