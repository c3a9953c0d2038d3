#include "compute_service/chat/jinja/strings.h"

#include <utf8proc.h>

#include <algorithm>
#include <array>
#include <cstring>
#include <string>

#include "common/base/utf8.h"
#include "compute_service/chat/jinja/limits.h"

namespace lockstep::compute::jinja {
namespace {

bool StartsCharacter(char byte) { return (byte & 0xC0) != 0x80; }

bool IsCased(char32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LT;
}

bool IsLineEnd(char32_t code_point) {
  return (code_point >= '\n' && code_point <= '\r') || (code_point >= 0x1C && code_point <= 0x1E) ||
         code_point == 0x85 || code_point == 0x2028 || code_point == 0x2029;
}

// A letter with no upper-case form of its own, such as ß, is expanded by its case folding.
void AppendCapital(char32_t code_point, bool whole, std::string& out) {
  std::array<utf8proc_int32_t, 4> parts = {};
  const utf8proc_ssize_t count =
      utf8proc_decompose_char(code_point, parts.data(), parts.size(), UTF8PROC_CASEFOLD, nullptr);
  if (count < 2 || utf8proc_category(code_point) == UTF8PROC_CATEGORY_LU) {
    AppendUtf8(whole ? utf8proc_toupper(code_point) : utf8proc_totitle(code_point), out);
    return;
  }
  for (utf8proc_ssize_t i = 0; i < count; ++i) {
    AppendUtf8(whole || i == 0 ? utf8proc_toupper(parts[i]) : parts[i], out);
  }
}

void AppendSmall(char32_t code_point, bool ends_word, std::string& out) {
  AppendUtf8(code_point == U'Σ' && ends_word ? U'ς' : utf8proc_tolower(code_point), out);
  if (code_point == U'İ') AppendUtf8(0x307, out);
}

std::vector<ByteRange> Words(std::string_view text) {
  std::vector<ByteRange> words;
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = DecodeUtf8(text.substr(at));
    const size_t end = at + character.size_bytes;
    if (!IsSpace(character.code_point)) {
      if (words.empty() || words.back().end != at) words.push_back({at, at});
      words.back().end = end;
    }
    at = end;
  }
  return words;
}

}  // namespace

bool IsSpace(char32_t code_point) {
  const utf8proc_category_t category = utf8proc_category(code_point);
  return IsLineEnd(code_point) || code_point == '\t' || code_point == 0x1F ||
         category == UTF8PROC_CATEGORY_ZS;
}

size_t CharacterCount(std::string_view text) {
  return std::ranges::count_if(text, StartsCharacter);
}

std::vector<uint32_t> CharacterOffsets(std::string_view text) {
  std::vector<uint32_t> offsets;
  for (size_t at = 0; at <= text.size(); ++at) {
    if (at == text.size() || StartsCharacter(text[at])) offsets.push_back(at);
  }
  return offsets;
}

size_t FindText(std::string_view text, std::string_view part, size_t from) {
  const void* found = memmem(text.data() + from, text.size() - from, part.data(), part.size());
  return found == nullptr ? std::string_view::npos : static_cast<const char*>(found) - text.data();
}

ByteRange Strip(std::string_view text, Side side, std::optional<std::string_view> characters) {
  const auto goes = [&](size_t at) {
    const Utf8Character character = DecodeUtf8(text.substr(at));
    return characters
               ? characters->find(text.substr(at, character.size_bytes)) != std::string_view::npos
               : IsSpace(character.code_point);
  };
  ByteRange rest = {0, text.size()};
  while (side != Side::kRight && rest.begin < rest.end && goes(rest.begin)) {
    rest.begin += DecodeUtf8(text.substr(rest.begin)).size_bytes;
  }
  while (side != Side::kLeft && rest.begin < rest.end) {
    size_t last = rest.end - 1;
    while (last > rest.begin && !StartsCharacter(text[last])) --last;
    if (!goes(last)) break;
    rest.end = last;
  }
  return rest;
}

std::vector<ByteRange> Split(std::string_view text, std::optional<std::string_view> separator,
                             int64_t max_count, Side side) {
  if (!separator) {
    std::vector<ByteRange> words = Words(text);
    if (max_count < 0 || std::ssize(words) <= max_count) return words;
    if (side == Side::kLeft) {
      words.resize(max_count + 1);
      words.back().end = text.size();
    } else {
      words.erase(words.begin(), words.end() - max_count - 1);
      words.front().begin = 0;
    }
    return words;
  }
  if (side == Side::kRight) {
    const std::string mirrored_separator(separator->rbegin(), separator->rend());
    std::vector<ByteRange> parts =
        Split(std::string(text.rbegin(), text.rend()), mirrored_separator, max_count, Side::kLeft);
    for (ByteRange& part : parts) part = {text.size() - part.end, text.size() - part.begin};
    std::ranges::reverse(parts);
    return parts;
  }
  std::vector<ByteRange> parts;
  size_t begin = 0;
  while (std::ssize(parts) != max_count) {
    const size_t end = FindText(text, *separator, begin);
    if (end == std::string_view::npos) break;
    parts.push_back({begin, end});
    begin = end + separator->size();
  }
  parts.push_back({begin, text.size()});
  return parts;
}

std::vector<ByteRange> SplitLines(std::string_view text) {
  std::vector<ByteRange> lines;
  size_t begin = 0;
  for (size_t at = 0; at < text.size();) {
    const Utf8Character character = DecodeUtf8(text.substr(at));
    const size_t next = at + (text.substr(at, 2) == "\r\n" ? 2 : character.size_bytes);
    if (IsLineEnd(character.code_point)) lines.push_back({std::exchange(begin, next), at});
    at = next;
  }
  if (begin < text.size()) lines.push_back({begin, text.size()});
  return lines;
}

absl::StatusOr<MarkedText> Replace(const MarkedText& text, std::string_view old_text,
                                   const MarkedText& new_text, int64_t max_count) {
  if (old_text.empty()) return Unsupported("replacing the empty string");
  const std::vector<ByteRange> parts = Split(text.text(), old_text, max_count, Side::kLeft);
  MarkedText result;
  for (const ByteRange& part : parts) {
    if (&part != parts.data()) result.Append(new_text);
    result.Append(text, part);
    RETURN_IF_ERROR(CheckValueSize(result.size()));
  }
  return result;
}

MarkedText ChangeCase(const MarkedText& text, Case wanted) {
  MarkedText result;
  char32_t previous = ' ';
  for (size_t at = 0; at < text.size();) {
    const auto [form, code_point, size_bytes] =
        DecodeUtf8(std::string_view(text.text()).substr(at));
    const size_t end = at + size_bytes;
    const bool after_break =
        IsSpace(previous) || std::u32string_view(U"-({[<").find(previous) != std::string_view::npos;
    std::string changed;
    if (wanted == Case::kUpper || (wanted == Case::kJinjaTitle && after_break)) {
      AppendCapital(code_point, /*whole=*/true, changed);
    } else if (wanted == Case::kTitle ? !IsCased(previous) : wanted != Case::kLower && at == 0) {
      AppendCapital(code_point, /*whole=*/false, changed);
    } else {
      const std::string_view rest = std::string_view(text.text()).substr(end);
      const bool before_letter = !rest.empty() && IsCased(DecodeUtf8(rest).code_point);
      AppendSmall(code_point, IsCased(previous) && !before_letter, changed);
    }
    result.Append(changed, text.AuthorOf({at, end}));
    previous = code_point;
    at = end;
  }
  return result;
}

MarkedText EscapeHtml(const MarkedText& text) {
  constexpr std::string_view kSpecial = "&<>\"'";
  constexpr std::array kEntities = {"&amp;", "&lt;", "&gt;", "&#34;", "&#39;"};
  MarkedText result;
  for (size_t at = 0; at < text.size(); ++at) {
    const size_t which = kSpecial.find(text.text()[at]);
    if (which == std::string_view::npos) {
      result.Append(text, {at, at + 1});
    } else {
      result.Append(kEntities[which], text.AuthorOf({at, at + 1}));
    }
  }
  return result;
}

}  // namespace lockstep::compute::jinja
