#include "grammar_service/schema/serialization.h"

#include <fmt/core.h>

#include <algorithm>
#include <cstdlib>

namespace lockstep::grammar {
namespace {

// Past this, a reader that has doubles takes 1e17 and 100000000000000000 for different numbers.
constexpr int64_t kMaxExactInteger = int64_t{1} << 53;
// A number with a larger exponent is not written out in full, unless the schema does that.
constexpr int64_t kMaxPlainExponent = 400;
// No double needs more.
constexpr int kMaxDoubleExponentDigitCount = 3;

}  // namespace

std::string Quote(std::string_view content, char quote) {
  std::string text(1, quote);
  for (const char byte : content) {
    if (byte == quote) {
      text += {'\\', quote};
    } else if (static_cast<uint8_t>(byte) >= ' ' && byte != '\\') {
      text += byte;
    } else if (const size_t i = kEscaped.find(byte); i != std::string_view::npos) {
      text += {'\\', kEscapeLetters[i]};
    } else {
      text += fmt::format("\\u{:04x}", static_cast<int>(byte));
    }
  }
  return text + quote;
}

TermId NumberSerialization::Numbers(Types types) {
  if ((types & kIntegerType) == 0) return kNoText;
  const TermId digit = OneOf("0123456789");
  const TermId digits = terms_.Repeat(digit, 1, options_.max_digit_count);
  const TermId positive =
      terms_.Concat(OneOf("123456789"), terms_.Repeat(digit, 0, options_.max_digit_count - 1));
  TermIds parts = {terms_.Optional(OneOf("-")), terms_.Union({OneOf("0"), positive})};
  if ((types & kFractionType) != 0) {
    parts.push_back(terms_.Optional(terms_.Concat(OneOf("."), digits)));
    const TermId exponent =
        options_.literal_schema
            ? digits
            : terms_.Repeat(digit, 1,
                            std::min(options_.max_digit_count, kMaxDoubleExponentDigitCount));
    parts.push_back(
        terms_.Optional(terms_.Sequence({OneOf("eE"), terms_.Optional(OneOf("+-")), exponent})));
  } else if ((types & kWholeType) != 0) {
    parts.push_back(terms_.Optional(Fraction("")));
  }
  return terms_.Sequence(parts);
}

// A point, the digits, and zeros up to the limit.
TermId NumberSerialization::Fraction(std::string_view digits) {
  const int64_t zero_count = std::max<int64_t>(options_.max_digit_count - std::ssize(digits), 0);
  return terms_.Sequence({OneOf("."), terms_.Literal(digits),
                          terms_.Repeat(OneOf("0"), digits.empty() ? 1 : 0, zero_count)});
}

TermId NumberSerialization::Number(const Decimal& number, Types types) {
  bool as_integer = number.is_whole() && (types & kIntegerType) != 0;
  bool with_point = (types & (number.is_whole() ? kWholeType : kFractionType)) != 0;
  if (as_integer && with_point && number.Magnitude(kUnbounded) > kMaxExactInteger) {
    (number.was_written_as_integer ? with_point : as_integer) = false;
  }
  const int64_t point = number.point();
  TermIds ways;
  if (number.was_written_as_integer || std::abs(number.exponent) <= kMaxPlainExponent) {
    const std::string plain = std::string(std::max<int64_t>(1 - point, 0), '0') + number.digits +
                              std::string(std::max<int64_t>(number.exponent, 0), '0');
    const size_t whole_size = std::max<int64_t>(point, 1);
    const TermId whole = terms_.Literal(plain.substr(0, whole_size));
    if (as_integer) ways.push_back(whole);
    if (with_point) ways.push_back(terms_.Concat(whole, Fraction(plain.substr(whole_size))));
  }
  if (with_point && !number.digits.empty()) {
    const TermId fraction = Fraction(number.digits.substr(1));
    const std::string exponent = std::to_string(std::abs(point - 1));
    const bool may_pad = exponent.size() == 1 && options_.max_digit_count > 1;
    ways.push_back(terms_.Sequence(
        {terms_.Literal(number.digits.substr(0, 1)),
         number.digits.size() == 1 ? terms_.Optional(fraction) : fraction, OneOf("eE"),
         point < 1 ? OneOf("-") : terms_.Optional(OneOf("+")),
         may_pad ? terms_.Optional(OneOf("0")) : kEmptyText, terms_.Literal(exponent)}));
  }
  TermId sign = number.is_negative ? OneOf("-") : kEmptyText;
  if (number.digits.empty()) sign = terms_.Optional(OneOf("-"));
  return terms_.Concat(sign, terms_.Union(ways));
}

}  // namespace lockstep::grammar
