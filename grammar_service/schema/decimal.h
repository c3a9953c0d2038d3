// Exact decimal numbers, and the numeric constraints of a schema.

#pragma once

#include <compare>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace lockstep::grammar {

// The value is digits * 10^exponent.
struct Decimal {
  // `text` must be a JSON number.
  static Decimal Parse(std::string_view text);

  bool is_zero() const { return digits.empty(); }
  bool is_whole() const { return exponent >= 0; }
  // The number of digits before the point, or minus the number of zeros after it.
  int64_t point() const { return static_cast<int64_t>(digits.size()) + exponent; }
  // The absolute value of a whole number, capped at `cap`.
  int64_t Magnitude(int64_t cap) const;
  // A text that is equal exactly for equal values. It starts with the sign and the digits.
  std::string Canonical() const;
  Decimal Negated() const;

  std::strong_ordering operator<=>(const Decimal& other) const;

  bool is_negative = false;  // Never for zero.
  std::string digits;        // No zero at either end, so empty for zero.
  int64_t exponent = 0;
  bool was_written_as_integer = false;
};

// The constraints of `minimum`, `maximum`, their exclusive forms and `multipleOf`.
struct NumberRange {
  struct Edge {
    Decimal value;
    bool is_open = false;
  };

  bool is_free() const { return !low && !high && steps.empty() && non_steps.empty(); }
  bool EdgesHold(const Decimal& number) const;
  bool HasRoom() const;  // Whether any number lies within the bounds.
  void Narrow(const NumberRange& other);

  std::optional<Edge> low;
  std::optional<Edge> high;
  std::vector<Decimal> steps;      // A multiple of each of these,
  std::vector<Decimal> non_steps;  // and of none of these.
};

}  // namespace lockstep::grammar
