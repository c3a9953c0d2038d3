// Python's string operations, on UTF-8. Every byte of a result keeps the author of its source.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "common/tokens/marked_text.h"

namespace lockstep::compute::jinja {

// As str.isspace.
bool IsSpace(char32_t code_point);

size_t CharacterCount(std::string_view text);

// The byte offset of each character, and then the text's size.
std::vector<uint32_t> CharacterOffsets(std::string_view text);

// As std::string_view::find, in linear time.
size_t FindText(std::string_view text, std::string_view part, size_t from = 0);

enum class Side { kLeft, kRight, kBoth };

// What is left without `characters`, or whitespace, at the ends.
ByteRange Strip(std::string_view text, Side side,
                std::optional<std::string_view> characters = std::nullopt);

// Splits at `separator`, which must not be empty, or else at runs of whitespace. If `max_count` is
// not negative, at most that many splits are made, starting from `side`.
std::vector<ByteRange> Split(std::string_view text, std::optional<std::string_view> separator,
                             int64_t max_count, Side side);

// The lines without their ends.
std::vector<ByteRange> SplitLines(std::string_view text);

absl::StatusOr<MarkedText> Replace(const MarkedText& text, std::string_view old_text,
                                   const MarkedText& new_text, int64_t max_count);

enum class Case {
  kUpper,
  kLower,
  kCapitalized,  // Only the first character is a capital.
  kTitle,        // As str.title: each letter after a non-letter is a capital.
  kJinjaTitle,   // As Jinja's filter: a capital follows each space, hyphen or bracket.
};

MarkedText ChangeCase(const MarkedText& text, Case wanted);

MarkedText EscapeHtml(const MarkedText& text);

}  // namespace lockstep::compute::jinja
