// Exact big-integer arithmetic for `multipleOf`. NumberMachine uses it to decide whether the digits
// written so far can still become a multiple within the bounds.

#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>

#include "grammar_service/regex/budget.h"
#include "grammar_service/schema/decimal.h"

namespace lockstep::grammar {

// A keyword's number may have no more digits than this on either side of the point.
inline constexpr int64_t kMaxKeywordDigitCount = 400;

// Estimates the steps needed to check one number with that many digits.
int64_t WorkOf(const NumberRange& range, size_t digit_count);

bool IsInRange(const Decimal& number, const NumberRange& range);

// Returns a key for a number's prefix. If two prefixes have equally many digits on each side of the
// point and equal keys, the same further digits make both of them multiples of `step`.
std::string Residue(std::string_view whole_digits, std::string_view fraction_digits,
                    const Decimal& step);

// The numbers that are written with `digits` and then `free_count` more digits, times 10^exponent.
struct DigitRun {
  std::string_view digits;
  int64_t free_count = 0;
  int64_t exponent = 0;
};

// Returns the free digits of the least number in the run that is in `range` and passes `is_wanted`.
std::optional<std::string> FindInRun(const DigitRun& run, const NumberRange& range,
                                     const std::function<bool(const Decimal&)>& is_wanted,
                                     Budget& budget);

}  // namespace lockstep::grammar
