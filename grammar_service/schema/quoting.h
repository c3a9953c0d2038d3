// How strings and keys are delimited, in JSON and in the other notations of grammar/notation.h.

#pragma once

#include <string>
#include <string_view>
#include <vector>

#include "common/tokens/vocabulary.h"
#include "grammar_service/grammar/notation.h"
#include "grammar_service/regex/byte_set.h"

namespace lockstep::grammar {

struct Quoting {
  // Every way to write a string whose content is given. It is empty if there is none.
  std::vector<std::string> Serialize(std::string_view content) const;
  // The content of a text that is in this quoting.
  std::string ContentOf(std::string_view text) const;

  std::string_view opener;
  std::string_view closer;
  bool has_escapes = false;
  bool allows_control_characters = true;
  bool allows_single_quotes = false;  // In place of the opener and the closer.
  // What the content cannot contain. Its first byte occurs in it only once.
  std::string_view forbidden;
};

inline constexpr Quoting kJsonQuoting = {"\"", "\"", /*has_escapes=*/true,
                                         /*allows_control_characters=*/false};
inline constexpr std::string_view kTaggedArgumentEnd = "\n</parameter>";

// Of all strings in kGemma and kPython, and of whole arguments in kTagged.
const Quoting& StringQuotingOf(Notation notation);
// Of the keys that have no quotes. It includes what follows a key in place of JSON's colon.
const Quoting& BareKeyQuotingOf(Notation notation);

// The bytes that such a key may start with, and those that may follow. Any other declared key is
// written as a quoted string, and any other undeclared one cannot be written.
ByteSet FirstBytesOfBareKey(Notation notation);
ByteSet LaterBytesOfBareKey(Notation notation);
std::string SerializeBareKey(Notation notation, std::string_view key);

}  // namespace lockstep::grammar
