#include "grammar_service/schema/quoting.h"

#include <fmt/format.h>

#include <algorithm>

#include "grammar_service/schema/serialization.h"
#include "grammar_service/schema/string_machine.h"

namespace lockstep::grammar {

std::vector<std::string> Quoting::Serialize(std::string_view content) const {
  if (allows_single_quotes) return {Quote(content), Quote(content, '\'')};
  if (has_escapes) return {Quote(content)};
  if (!forbidden.empty() && content.find(forbidden) != std::string_view::npos) return {};
  return {fmt::format("{}{}{}", opener, content, closer)};
}

std::string Quoting::ContentOf(std::string_view text) const {
  if (has_escapes) return Unquote(text);
  return std::string(text.substr(opener.size(), text.size() - opener.size() - closer.size()));
}

const Quoting& StringQuotingOf(Notation notation) {
  static constexpr Quoting kTagged = {.closer = kTaggedArgumentEnd,
                                      .forbidden = kTaggedArgumentEnd.substr(1)};
  static constexpr Quoting kGemma = {kStringDelimiterByte, kStringDelimiterByte};
  static constexpr Quoting kPython = {
      .opener = "\"", .closer = "\"", .has_escapes = true, .allows_single_quotes = true};
  if (notation == Notation::kJson) return kJsonQuoting;
  return notation == Notation::kTagged ? kTagged : notation == Notation::kGemma ? kGemma : kPython;
}

const Quoting& BareKeyQuotingOf(Notation notation) {
  static constexpr Quoting kTagged = {"<parameter=", ">\n"};
  static constexpr Quoting kGemma = {"", ":"};
  static constexpr Quoting kPython = {"", "="};
  return notation == Notation::kTagged ? kTagged : notation == Notation::kGemma ? kGemma : kPython;
}

ByteSet LaterBytesOfBareKey(Notation notation) {
  return ByteSet::Range(' ', 0xF4) & ~ByteSet::Of(BareKeyQuotingOf(notation).closer);
}

ByteSet FirstBytesOfBareKey(Notation notation) {
  return LaterBytesOfBareKey(notation) & ~ByteSet::Of(" \"'})");
}

std::string SerializeBareKey(Notation notation, std::string_view key) {
  const ByteSet later = LaterBytesOfBareKey(notation);
  const bool is_bare = !key.empty() && FirstBytesOfBareKey(notation).Has(key[0]) &&
                       std::ranges::all_of(key, [&](char byte) { return later.Has(byte); });
  const Quoting& quoting = notation == Notation::kGemma ? StringQuotingOf(notation) : kJsonQuoting;
  return BareKeyQuotingOf(notation).Serialize(is_bare ? std::string(key)
                                                      : quoting.Serialize(key)[0])[0];
}

}  // namespace lockstep::grammar
