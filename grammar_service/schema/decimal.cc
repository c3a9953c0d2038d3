#include "grammar_service/schema/decimal.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>

namespace lockstep::grammar {

namespace {

constexpr int64_t kMaxParsedExponent = int64_t{1} << 60;  // Sums of exponents must not overflow.

}  // namespace

Decimal Decimal::Parse(std::string_view text) {
  Decimal number = {.was_written_as_integer = text.find_first_of(".eE") == std::string_view::npos};
  if (const size_t mark = text.find_first_of("eE"); mark != std::string_view::npos) {
    number.exponent = text[mark + 1] == '-' ? -kMaxParsedExponent : kMaxParsedExponent;
    std::from_chars(text.begin() + mark + (text[mark + 1] == '+' ? 2 : 1), text.end(),
                    number.exponent);
    number.exponent = std::clamp(number.exponent, -kMaxParsedExponent, kMaxParsedExponent);
    text = text.substr(0, mark);
  }
  bool is_after_point = false;
  for (const char byte : text) {
    is_after_point |= byte == '.';
    if (byte == '.' || byte == '-') continue;
    if (byte != '0' || !number.digits.empty()) number.digits += byte;
    if (is_after_point) --number.exponent;
  }
  for (; number.digits.ends_with('0'); number.digits.pop_back()) ++number.exponent;
  if (number.digits.empty()) number.exponent = 0;
  number.is_negative = text.starts_with('-') && !number.digits.empty();
  return number;
}

int64_t Decimal::Magnitude(int64_t cap) const {
  constexpr int kSafeDigitCount = 18;
  if (point() > kSafeDigitCount) return cap;
  int64_t value = 0;
  std::from_chars(digits.data(), digits.data() + digits.size(), value);
  for (int64_t i = 0; i < exponent; ++i) value *= 10;
  return std::min(value, cap);
}

std::string Decimal::Canonical() const {
  return fmt::format("{}{}e{}", is_negative ? "-" : "", digits, exponent);
}

Decimal Decimal::Negated() const {
  Decimal negated = *this;
  negated.is_negative = !is_negative && !is_zero();
  return negated;
}

std::strong_ordering Decimal::operator<=>(const Decimal& other) const {
  const auto sign = [](const Decimal& number) {
    return number.is_zero() ? 0 : number.is_negative ? -1 : 1;
  };
  if (sign(*this) != sign(other)) return sign(*this) <=> sign(other);
  const std::strong_ordering size =
      point() != other.point() ? point() <=> other.point() : digits <=> other.digits;
  return is_negative ? 0 <=> size : size;
}

bool NumberRange::EdgesHold(const Decimal& number) const {
  return (!low || (low->is_open ? number > low->value : number >= low->value)) &&
         (!high || (high->is_open ? number < high->value : number <= high->value));
}

bool NumberRange::HasRoom() const {
  return !low || !high || low->value < high->value || EdgesHold(low->value);
}

void NumberRange::Narrow(const NumberRange& other) {
  if (other.low && NumberRange{.low = low}.EdgesHold(other.low->value)) low = other.low;
  if (other.high && NumberRange{.high = high}.EdgesHold(other.high->value)) high = other.high;
  steps.insert(steps.end(), other.steps.begin(), other.steps.end());
  non_steps.insert(non_steps.end(), other.non_steps.begin(), other.non_steps.end());
}

}  // namespace lockstep::grammar
