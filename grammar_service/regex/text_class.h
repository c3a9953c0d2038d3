// Classes of characters that most tokens keep to, each holding those before it.

#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "grammar_service/regex/byte_set.h"

namespace lockstep::grammar {

enum class TextClass : uint8_t {
  kLowerCase,
  kLetters,      // Of ASCII.
  kWideLetters,  // With all past ASCII but the blocks that hold spaces and line ends.
  kPlain,        // With the rest of what a JSON string holds unescaped in ASCII.
  kAny,          // Any bytes.
};
inline constexpr int kTextClassCount = 4;  // Without kAny.

// Characters by the choices for each of their bytes.
using CharacterBytes = std::vector<ByteSet>;

// `text_class` must not be kAny.
std::span<const CharacterBytes> CharactersOf(TextClass text_class);
// The least class that holds these bytes as one character.
TextClass ClassOfCharacter(std::string_view bytes);

}  // namespace lockstep::grammar
