#include "grammar_service/grammar/quoting.h"

#include <fmt/core.h>

#include "common/base/utf8.h"

namespace lockstep::grammar {

std::string QuoteBytes(std::string_view bytes) {
  std::string text = "`";
  while (!bytes.empty()) {
    const Utf8Character character = DecodeUtf8(bytes);
    const bool is_printable = character.form == Utf8Character::Form::kWhole &&
                              character.code_point >= ' ' && character.code_point != 0x7F;
    const size_t size_bytes = is_printable ? character.size_bytes : 1;
    if (is_printable) {
      text += bytes.substr(0, size_bytes);
    } else if (const size_t i = std::string_view("\t\n\r").find(bytes[0]); i != std::string::npos) {
      text += {'\\', "tnr"[i]};
    } else {
      text += fmt::format("\\x{:02X}", static_cast<uint8_t>(bytes[0]));
    }
    bytes.remove_prefix(size_bytes);
  }
  return text + "`";
}

}  // namespace lockstep::grammar
