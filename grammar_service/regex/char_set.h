// A set of Unicode code points, and the classes that Python's `re` names.

#pragma once

#include <compare>
#include <optional>
#include <string_view>
#include <vector>

#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

inline constexpr char32_t kLastCodePoint = 0x10FFFF;

// The number of code points in valid UTF-8.
int64_t CharacterCount(std::string_view text);

class CharSet {
 public:
  struct Range {
    char32_t first;
    char32_t last;
    auto operator<=>(const Range&) const = default;
  };

  CharSet() = default;
  // The ranges may overlap, and come in any order.
  explicit CharSet(std::vector<Range> ranges);
  CharSet(char32_t first, char32_t last) : ranges_({{first, last}}) {}

  static const CharSet& Digits();
  static const CharSet& Spaces();
  static const CharSet& WordCharacters();
  // A general category such as "Lu", or all that start with a letter such as "L".
  static std::optional<CharSet> Category(std::string_view name);

  // The ranges are sorted, and neither overlap nor touch.
  const std::vector<Range>& ranges() const { return ranges_; }
  bool empty() const { return ranges_.empty(); }
  bool Has(char32_t code_point) const;

  CharSet operator|(const CharSet& other) const;
  CharSet operator&(const CharSet& other) const { return ~(~*this | ~other); }
  CharSet operator~() const;
  // Adds each character that matches a member when case is ignored.
  CharSet WithOtherCases() const;

  // Returns a term that matches the UTF-8 of any one member. Surrogates are skipped.
  TermId ToTerm(TermPool& terms) const;

  auto operator<=>(const CharSet&) const = default;

 private:
  std::vector<Range> ranges_;
};

}  // namespace lockstep::grammar
