// A few nested classes of characters, such that most tokens lie wholly within one of them. Each
// class includes those before it. The token trie records a class for each subtree, so that a mask
// can accept the subtree without walking it: see Runs.

#pragma once

#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "grammar_service/regex/byte_set.h"

namespace lockstep::grammar {

enum class TextClass : uint8_t {
  kLowerCase,
  kLetters,      // ASCII letters.
  kWideLetters,  // Adds most non-ASCII characters, but no block that has spaces or line ends.
  kPlain,        // Adds the other ASCII characters that a JSON string holds unescaped.
  kAny,          // Any bytes.
};
inline constexpr int kTextClassCount = 4;  // Without kAny.

// A set of characters of one encoded length, as the allowed values of each of their bytes.
using CharacterBytes = std::vector<ByteSet>;

// `text_class` must not be kAny.
std::span<const CharacterBytes> CharactersOf(TextClass text_class);
// Returns the smallest class that has the character which these bytes encode.
TextClass ClassOfCharacter(std::string_view bytes);

}  // namespace lockstep::grammar
