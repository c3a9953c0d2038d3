// A Lark terminal's pattern, as text. Lark composes terminals by concatenating the texts of regular
// expressions, and orders them partly by the length of the result. To get the same order, this
// keeps the same texts and lengths.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace lockstep::grammar {

struct LarkPattern {
  // `body` is what stands between the quotes or the slashes.
  static absl::StatusOr<LarkPattern> FromLiteral(bool is_string, std::string_view body,
                                                 std::string flags);
  // The same as llguidance reads it: a string has JSON's escapes, and a pattern has its own.
  static absl::StatusOr<LarkPattern> FromLlguidanceLiteral(bool is_string, std::string_view body,
                                                           std::string flags);
  // Any run of the chunks, in their order.
  static LarkPattern OfSubstrings(const std::vector<std::string>& chunks);
  // "a".."z", from the bodies of its two strings.
  static absl::StatusOr<LarkPattern> FromRange(std::string_view first, std::string_view last);
  // A terminal of `%import common`.
  static std::optional<LarkPattern> Common(std::string_view name);
  // A terminal of `%import unicode`.
  static std::optional<LarkPattern> Unicode(std::string_view name);

  // In the syntax of Python's `re`, flags included.
  std::string ToRegex() const;
  // In characters.
  int64_t Length() const;
  // Equal for patterns that Lark takes for one terminal.
  std::string Key() const;

  bool is_string = false;  // `value` is then the text itself.
  std::string value;
  std::string flags;  // Sorted.
  // Imported terminals have different texts here than in Lark. This is Lark's length minus ours.
  int64_t extra_length = 0;
  bool has_operator_groups = false;  // See Dialect.
};

}  // namespace lockstep::grammar
