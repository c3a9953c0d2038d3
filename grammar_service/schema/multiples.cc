#include "grammar_service/schema/multiples.h"

#include <fmt/core.h>

#include <algorithm>
#include <boost/multiprecision/cpp_int.hpp>
#include <cstdlib>
#include <vector>

namespace lockstep::grammar {
namespace {

namespace precise = boost::multiprecision;
using Whole = precise::number<precise::cpp_int_backend<>, precise::et_off>;

Whole PowerOfTen(int64_t exponent) { return precise::pow(Whole(10), exponent); }

Whole WholeOf(std::string_view digits) {
  Whole value = 0;
  for (const char digit : digits) value = value * 10 + (digit - '0');
  return value;
}

Whole Remainder(std::string_view digits, const Whole& modulus, Whole value = 0) {
  for (const char digit : digits) value = (value * 10 + (digit - '0')) % modulus;
  return value;
}

bool IsMultiple(const Decimal& number, const Decimal& step) {
  if (number.is_zero()) return true;
  if (number.exponent < step.exponent) return false;
  // Each digit of the step contributes fewer than four factors of 2 or 5, so more zeros change
  // nothing.
  const int64_t zero_count =
      std::min<int64_t>(number.exponent - step.exponent, 4 * std::ssize(step.digits));
  const Whole modulus = WholeOf(step.digits);
  return Remainder(number.digits, modulus) * PowerOfTen(zero_count) % modulus == 0;
}

// The least count of units of 10^exponent that is a multiple of `step`.
Whole Period(const Decimal& step, int64_t exponent) {
  const Whole digits = WholeOf(step.digits);
  if (step.exponent >= exponent) return digits * PowerOfTen(step.exponent - exponent);
  return digits / precise::gcd(digits, PowerOfTen(exponent - step.exponent));
}

struct Units {
  Whole count;
  bool is_exact;
};

// `size` is not negative. Rounds down.
Units InUnits(const Decimal& size, int64_t exponent) {
  if (size.is_zero() || size.exponent >= exponent) {
    return {WholeOf(size.digits) * PowerOfTen(std::max<int64_t>(size.exponent - exponent, 0)),
            true};
  }
  return {WholeOf(size.digits.substr(0, std::max<int64_t>(size.point() - exponent, 0))), false};
}

Decimal NumberOf(std::string_view digits, std::string_view more_digits, int64_t exponent) {
  return Decimal::Parse(fmt::format("{}{}e{}", digits, more_digits, exponent));
}

}  // namespace

int64_t WorkOf(const NumberRange& range, size_t digit_count) {
  int64_t size = 0;
  for (const auto* steps : {&range.steps, &range.non_steps}) {
    for (const Decimal& step : *steps)
      size += 20 + std::ssize(step.digits) + std::abs(step.exponent);
  }
  return size * (size + static_cast<int64_t>(digit_count)) / 20;
}

bool IsInRange(const Decimal& number, const NumberRange& range) {
  const auto divides = [&](const Decimal& step) { return IsMultiple(number, step); };
  return range.EdgesHold(number) && std::ranges::all_of(range.steps, divides) &&
         std::ranges::none_of(range.non_steps, divides);
}

std::string Residue(std::string_view whole_digits, std::string_view fraction_digits,
                    const Decimal& step) {
  const size_t place_count = std::max<int64_t>(-step.exponent, 0);
  if (fraction_digits.find_first_not_of('0', place_count) != std::string_view::npos) return "never";
  const Whole modulus = WholeOf(step.digits) * PowerOfTen(std::max<int64_t>(step.exponent, 0));
  return Remainder(fraction_digits.substr(0, place_count), modulus,
                   Remainder(whole_digits, modulus))
      .str();
}

std::optional<std::string> FindInRun(const DigitRun& run, const NumberRange& range,
                                     const std::function<bool(const Decimal&)>& is_wanted,
                                     Budget& budget) {
  if (!budget.Spend(20 + (run.digits.size() + run.free_count) / 4 +
                    WorkOf(range, run.digits.size() + run.free_count)))
    return std::nullopt;
  std::string zeros(run.free_count, '0');
  const Decimal least = NumberOf(run.digits, zeros, run.exponent);
  if (IsInRange(least, range) && is_wanted(least)) return zeros;
  const Decimal greatest = NumberOf(run.digits, std::string(run.free_count, '9'), run.exponent);
  if (run.free_count == 0 || (range.low && greatest < range.low->value) ||
      (range.high && least > range.high->value)) {
    return std::nullopt;
  }

  const Whole base = WholeOf(run.digits) * PowerOfTen(run.free_count);
  Whole first = base;
  if (range.low && range.low->value >= least) {
    const Units edge = InUnits(range.low->value, run.exponent);
    first = edge.count + (edge.is_exact && !range.low->is_open ? 0 : 1);
  }
  Whole last = base + PowerOfTen(run.free_count) - 1;
  if (range.high && range.high->value <= greatest) {
    const Units edge = InUnits(range.high->value, run.exponent);
    last = edge.count - (edge.is_exact && range.high->is_open ? 1 : 0);
  }
  Whole period = 1;
  for (const Decimal& step : range.steps) period = precise::lcm(period, Period(step, run.exponent));
  std::vector<Whole> non_periods;
  for (const Decimal& step : range.non_steps) {
    non_periods.push_back(Period(step, run.exponent));
    if (period % non_periods.back() == 0) return std::nullopt;
  }
  const int64_t step_count = 20 + run.digits.size() + run.free_count;
  for (Whole at = (first + period - 1) / period * period; at <= last && budget.Spend(step_count);
       at += period) {
    if (std::ranges::any_of(non_periods, [&](const Whole& one) { return at % one == 0; })) continue;
    std::string digits = Whole(at - base).str();
    digits.insert(0, run.free_count - digits.size(), '0');
    if (is_wanted(NumberOf(run.digits, digits, run.exponent))) return digits;
  }
  return std::nullopt;
}

}  // namespace lockstep::grammar
