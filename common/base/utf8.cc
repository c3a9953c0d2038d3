#include "common/base/utf8.h"

#include <algorithm>
#include <cstdint>

namespace lockstep {
namespace {

using Form = Utf8Character::Form;

bool IsContinuation(char byte) { return (byte & 0xC0) == 0x80; }

}  // namespace

Utf8Character DecodeUtf8(std::string_view bytes) {
  const auto lead = static_cast<uint8_t>(bytes[0]);
  if (lead < 0x80) return {Form::kWhole, lead, 1};
  if (lead < 0xC2 || lead > 0xF4) return {Form::kInvalid, kReplacementCharacter, 1};
  const int size = lead < 0xE0 ? 2 : lead < 0xF0 ? 3 : 4;
  // The second byte's range rules out overlong forms, surrogates and values past U+10FFFF.
  uint8_t low = lead == 0xE0 ? 0xA0 : lead == 0xF0 ? 0x90 : 0x80;
  uint8_t high = lead == 0xED ? 0x9F : lead == 0xF4 ? 0x8F : 0xBF;
  char32_t code_point = lead & (0x7F >> size);
  for (int i = 1; i < size; ++i) {
    if (static_cast<size_t>(i) == bytes.size()) return {Form::kCutShort, kReplacementCharacter, i};
    const auto byte = static_cast<uint8_t>(bytes[i]);
    if (byte < low || byte > high) return {Form::kInvalid, kReplacementCharacter, i};
    code_point = code_point << 6 | (byte & 0x3F);
    low = 0x80;
    high = 0xBF;
  }
  return {Form::kWhole, code_point, size};
}

void AppendUtf8(char32_t code_point, std::string& text) {
  if (code_point < 0x80) {
    text += static_cast<char>(code_point);
    return;
  }
  const int size = code_point < 0x800 ? 2 : code_point < 0x10000 ? 3 : 4;
  text += static_cast<char>(0xFF00 >> size | code_point >> 6 * (size - 1));
  for (int i = size - 2; i >= 0; --i) {
    text += static_cast<char>(0x80 | (code_point >> 6 * i & 0x3F));
  }
}

absl::Status CheckUtf8(std::string_view bytes) {
  for (size_t at = 0; at < bytes.size();) {
    if (static_cast<uint8_t>(bytes[at]) < 0x80) {
      ++at;
      continue;
    }
    const Utf8Character character = DecodeUtf8(bytes.substr(at));
    if (character.form != Form::kWhole) {
      return InvalidArgument("{}: byte 0x{:02X} is not valid UTF-8", LineAndColumn(bytes, at),
                             static_cast<uint8_t>(bytes[at]));
    }
    at += character.size_bytes;
  }
  return absl::OkStatus();
}

size_t WholeUtf8Size(std::string_view bytes) {
  for (size_t back = 1; back <= std::min<size_t>(3, bytes.size()); ++back) {
    const size_t at = bytes.size() - back;
    if (DecodeUtf8(bytes.substr(at)).form == Form::kCutShort) return at;
  }
  return bytes.size();
}

std::string ReplaceInvalidUtf8(std::string_view bytes) {
  std::string text;
  while (!bytes.empty()) {
    const Utf8Character character = DecodeUtf8(bytes);
    AppendUtf8(character.code_point, text);
    bytes.remove_prefix(character.size_bytes);
  }
  return text;
}

std::string LineAndColumn(std::string_view text, size_t offset_bytes) {
  const std::string_view before = text.substr(0, offset_bytes);
  const std::string_view line = before.substr(before.rfind('\n') + 1);
  return fmt::format("line {}, column {}", 1 + std::ranges::count(before, '\n'),
                     1 + line.size() - std::ranges::count_if(line, IsContinuation));
}

}  // namespace lockstep
