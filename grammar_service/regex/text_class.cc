#include "grammar_service/regex/text_class.h"

#include <algorithm>
#include <array>

namespace lockstep::grammar {

std::span<const CharacterBytes> CharactersOf(TextClass text_class) {
  static const auto kClasses = [] {
    const ByteSet tail = ByteSet::Range(0x80, 0xBF);
    const ByteSet lower_case = ByteSet::Range('a', 'z');
    ByteSet letters = ByteSet::Range('A', 'Z');
    letters |= lower_case;
    ByteSet middle = ByteSet::Range(0xE4, 0xEC);
    middle.Add(0xEE);
    const auto one = [](int byte) { return ByteSet::Range(byte, byte); };
    const std::vector<CharacterBytes> wide = {{letters},
                                              {ByteSet::Range(0xC3, 0xDF), tail},
                                              {one(0xE0), ByteSet::Range(0xA0, 0xBF), tail},
                                              {one(0xE1), tail & ~one(0x9A), tail},
                                              {one(0xE3), tail & ~one(0x80), tail},
                                              {middle, tail, tail},
                                              {one(0xED), ByteSet::Range(0x80, 0x9F), tail}};
    std::vector<CharacterBytes> plain = wide;
    plain[0] = {ByteSet::Range(' ', '~') & ~ByteSet::Of("\"\\")};
    return std::array<std::vector<CharacterBytes>, kTextClassCount>{
        {{{lower_case}}, {{letters}}, wide, plain}};
  }();
  return kClasses[static_cast<int>(text_class)];
}

TextClass ClassOfCharacter(std::string_view bytes) {
  const auto holds = [&](const CharacterBytes& choices) {
    return std::ranges::equal(choices, bytes,
                              [](const ByteSet& set, char byte) { return set.Has(byte); });
  };
  for (const TextClass text_class :
       {TextClass::kLowerCase, TextClass::kLetters, TextClass::kWideLetters, TextClass::kPlain}) {
    if (std::ranges::any_of(CharactersOf(text_class), holds)) return text_class;
  }
  return TextClass::kAny;
}

}  // namespace lockstep::grammar
