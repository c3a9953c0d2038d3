#include "grammar_service/schema/number_machine.h"

#include <fmt/core.h>

#include <algorithm>
#include <charconv>
#include <utility>

#include "grammar_service/schema/multiples.h"

namespace lockstep::grammar {
namespace {

constexpr std::string_view kDigits = "0123456789";
// A reader that has doubles would take a number past these for zero or infinity.
constexpr int64_t kMinDoubleExponent = -323;
constexpr int64_t kMaxDoubleExponent = 308;
constexpr size_t kMaxExponentDigitCount = 3;
// Programs write numbers from 1e-5 down with an exponent.
constexpr int64_t kMaxTinyPoint = -4;

NumberRange Mirrored(NumberRange range) {
  std::swap(range.low, range.high);
  if (range.low) range.low->value = range.low->value.Negated();
  if (range.high) range.high->value = range.high->value.Negated();
  // Otherwise a minus sign could be allowed only for the sake of `-0`.
  if (range.high && range.high->value.is_zero()) range.high->is_open = true;
  return range;
}

// Compares `digits` with equally many leading digits of the bound.
int Compare(std::string_view digits, const std::optional<NumberRange::Edge>& edge) {
  if (!edge || edge->value.is_negative || edge->value.is_zero()) return 0;
  std::string own = edge->value.digits;
  own.resize(digits.size(), '0');
  return std::clamp(digits.compare(own), -1, 1);
}

void KeepShorter(std::optional<std::string> text, std::optional<std::string>& best) {
  if (text && (!best || text->size() < best->size())) best = std::move(text);
}

}  // namespace

TermId NumberMachine::Numbers(Types types, const NumberRange& range, TermId excluded) {
  const auto has_bytes = [&](std::string_view bytes) {
    return std::ranges::all_of(bytes, [&](char byte) { return terms_.alphabet().Has(byte); });
  };
  if (!has_bytes(".")) types &= kIntegerType;
  if (!has_bytes(kDigits) || (types & kNumberTypes) == 0) return kNoText;

  Spec spec = {.types = types & kNumberTypes,
               .excluded = excluded,
               .max_whole_count = max_digit_count_,
               .max_fraction_count = max_digit_count_};
  std::string description = fmt::format("{} {}", spec.types, max_digit_count_);
  const auto note = [&](std::string_view role, const Decimal& number, bool pushes_out) {
    description += fmt::format(" {}{}", role, number.Canonical());
    if (pushes_out || number.was_written_as_integer) {
      spec.max_whole_count = std::max(spec.max_whole_count, number.point() + (pushes_out ? 1 : 0));
    }
    if (!number.is_whole())
      spec.max_fraction_count = std::max(spec.max_fraction_count, 1 - number.exponent);
  };
  if (range.low)
    note(range.low->is_open ? "(" : "[", range.low->value, !range.low->value.is_negative);
  if (range.high)
    note(range.high->is_open ? ")" : "]", range.high->value, range.high->value.is_negative);
  for (const Decimal& step : range.steps) note("*", step, true);
  for (const Decimal& step : range.non_steps) note("/", step, false);
  spec.fingerprint = Fingerprint::OfText(description);
  const Fingerprint key = Fingerprinter().Add(spec.fingerprint, excluded).Finish();
  if (const auto known = starts_.find(key); known != starts_.end()) return known->second;

  spec.positive = {range, range};
  const Decimal one = Decimal::Parse("1");
  if ((types & kFractionType) == 0) spec.positive.with_point.steps.push_back(one);
  if ((types & kWholeType) == 0) spec.positive.with_point.non_steps.push_back(one);
  spec.negative = {Mirrored(spec.positive.as_integer), Mirrored(spec.positive.with_point)};
  // Under a step of 0.01, an exponent would keep `1.234` alive only to make it 12.34.
  const auto is_tiny = [](const Decimal& step) { return step.point() <= kMaxTinyPoint; };
  spec.has_exponents =
      std::ranges::all_of(spec.positive.with_point.steps, is_tiny) && has_bytes("e-");
  for (const char byte : std::string_view("0123456789.+-eE")) terms_.Literal({&byte, 1});
  budget_.Allocate(sizeof(spec) + 4 * description.size());
  const TermId start = TermOf(specs_.emplace_back(std::move(spec)), {});
  return budget_.spent() ? kNoText : starts_[key] = start;
}

std::optional<NumberMachine::Prefix> NumberMachine::After(const Spec& spec, Prefix prefix,
                                                          char byte) {
  const bool is_digit = byte >= '0' && byte <= '9';
  if (prefix.has_exponent) {
    const size_t digit_count =
        prefix.exponent.size() - (prefix.exponent.find_first_of("+-") == 0 ? 1 : 0);
    const bool is_sign = (byte == '+' || byte == '-') && prefix.exponent.empty();
    if (!is_sign && (!is_digit || digit_count == kMaxExponentDigitCount)) return std::nullopt;
    prefix.exponent += byte;
  } else if (is_digit && prefix.has_point) {
    if (std::ssize(prefix.fraction) == spec.max_fraction_count) return std::nullopt;
    prefix.fraction += byte;
  } else if (is_digit) {
    if (prefix.whole == "0" || std::ssize(prefix.whole) == spec.max_whole_count)
      return std::nullopt;
    prefix.whole += byte;
  } else if (byte == '-' && prefix.whole.empty() && !prefix.is_negative) {
    prefix.is_negative = true;
  } else if (byte == '.' && !prefix.whole.empty() && !prefix.has_point) {
    prefix.has_point = true;
  } else if ((byte == 'e' || byte == 'E') && spec.has_exponents && prefix.whole.size() == 1 &&
             prefix.whole != "0" && prefix.has_point != prefix.fraction.empty()) {
    prefix.has_exponent = true;
  } else {
    return std::nullopt;
  }
  return prefix;
}

Fingerprint NumberMachine::KeyOf(const Spec& spec, const Prefix& prefix) {
  std::string digits = prefix.whole + prefix.fraction;
  digits.erase(0, digits.find_first_not_of('0'));
  const NumberRange& sizes = (prefix.is_negative ? spec.negative : spec.positive).with_point;
  Fingerprinter key;
  key.Add(spec.fingerprint, prefix.is_negative, prefix.has_point, prefix.has_exponent,
          prefix.whole.size(), prefix.fraction.size(), digits.size(), Compare(digits, sizes.low),
          Compare(digits, sizes.high));
  std::string rest = prefix.exponent;
  for (const auto* steps : {&sizes.steps, &sizes.non_steps}) {
    for (const Decimal& step : *steps) {
      if (step.digits == "1" && step.exponent == 0 && prefix.fraction.empty()) continue;
      rest.append(" ").append(Residue(prefix.whole, prefix.fraction, step));
      if (!spec.has_exponents || prefix.whole.size() != 1) continue;
      const size_t size = digits.find_last_not_of('0') + 1;
      rest += fmt::format(" {} {}", size,
                          Residue(digits.substr(0, size), "", Decimal::Parse(step.digits)));
    }
  }
  if (spec.excluded != kNoText) {
    const std::string start = (prefix.is_negative && !digits.empty() ? "-" : "") +
                              digits.substr(0, digits.find_last_not_of('0') + 1);
    if (contents_.deriver.Derive(spec.excluded, start) != kNoText) {
      key.Add(contents_.terms[spec.excluded].fingerprint);
      rest.append(" ").append(digits);
    }
  }
  return key.Add(Fingerprint::OfText(rest)).Finish();
}

TermId NumberMachine::TermOf(const Spec& spec, const Prefix& prefix) {
  if (!budget_.Spend(
          10 + WorkOf(spec.positive.with_point, prefix.whole.size() + prefix.fraction.size())))
    return kNoText;
  const Fingerprint key = KeyOf(spec, prefix);
  if (const auto known = known_.find(key); known != known_.end()) return known->second;
  TermId term = kNoText;
  const std::optional<std::string> rest = Complete(spec, prefix, SearchGoal::kAny);
  if (rest && !budget_.spent()) {
    ByteSet first;
    for (const char byte : std::string_view("1.+-e")) {
      if (After(spec, prefix, byte))
        first |= ByteSet::Of(byte == '1'   ? kDigits
                             : byte == 'e' ? "eE"
                                           : std::string_view(&byte, 1));
    }
    term = terms_.OfMachine({.kind = TermKind::kMachine,
                             .nullable = rest->empty(),
                             .machine = this,
                             .machine_state = std::ssize(states_),
                             .first = first,
                             .fingerprint = key});
    states_.push_back({&spec, prefix});
  }
  budget_.Allocate(sizeof(State) + 2 * sizeof(key));
  return budget_.spent() ? kNoText : known_[key] = term;
}

TermId NumberMachine::Derive(int64_t state, uint8_t byte, TermPool& /*terms*/) {
  const State& from = states_[state];
  const std::optional<Prefix> next = After(*from.spec, from.prefix, static_cast<char>(byte));
  return next ? TermOf(*from.spec, *next) : kNoText;
}

std::optional<std::string> NumberMachine::Shortest(int64_t state) {
  return Complete(*states_[state].spec, states_[state].prefix, SearchGoal::kShortest);
}

std::optional<std::string> NumberMachine::Find(const Spec& spec, const Prefix& prefix,
                                               const NumberRange& sizes, int64_t free_count,
                                               int64_t exponent) {
  const auto is_wanted = [&](const Decimal& size) {
    return spec.excluded == kNoText ||
           !contents_.deriver.Matches(spec.excluded,
                                      (prefix.is_negative ? size.Negated() : size).Canonical());
  };
  return FindInRun({prefix.whole + prefix.fraction, free_count, exponent}, sizes, is_wanted,
                   budget_);
}

std::optional<std::string> NumberMachine::Complete(const Spec& spec, const Prefix& prefix,
                                                   SearchGoal goal) {
  if (prefix.has_exponent) return CompleteExponent(spec, prefix);
  std::optional<std::string> best;
  if (!prefix.whole.empty()) {
    best = CompletePlainly(spec, prefix, goal);
    if (!best || (goal == SearchGoal::kShortest && best->size() > 2)) {
      KeepShorter(CompleteWithExponent(spec, prefix, goal), best);
    }
    return best;
  }
  for (const char byte : std::string_view("0123456789-")) {
    const std::optional<Prefix> next = After(spec, prefix, byte);
    if (!next || !terms_.alphabet().Has(byte)) continue;
    if (const auto rest = Complete(spec, *next, goal)) KeepShorter(byte + *rest, best);
    if (best && (goal == SearchGoal::kAny || best->size() == 1)) break;
  }
  return best;
}

std::optional<std::string> NumberMachine::CompletePlainly(const Spec& spec, const Prefix& prefix,
                                                          SearchGoal goal) {
  const Sizes& sizes = prefix.is_negative ? spec.negative : spec.positive;
  const auto& [low, high, steps, non_steps] = sizes.as_integer;
  const int64_t written_count = std::ssize(prefix.fraction);
  int64_t least_more = 0;  // Digits before the point.
  int64_t most_more = 0;
  if (!prefix.has_point && prefix.whole != "0") {
    const int64_t count = std::ssize(prefix.whole);
    if (low && !low->value.is_negative)
      least_more = std::max<int64_t>(low->value.point() - count, 0);
    most_more = std::min(spec.max_whole_count, high ? high->value.point() : kUnbounded) - count;
  }
  for (int64_t more = least_more; more <= most_more && !budget_.spent(); ++more) {
    if (!prefix.has_point && (spec.types & kIntegerType) != 0) {
      if (auto digits = Find(spec, prefix, sizes.as_integer, more, 0)) return digits;
    }
    if (spec.types == kIntegerType) continue;
    const auto with_places = [&](int64_t count) {
      auto digits = Find(spec, prefix, sizes.with_point, more + count - written_count, -count);
      if (digits && !prefix.has_point) digits->insert(more, ".");
      return digits;
    };
    int64_t place_count = std::max<int64_t>(written_count, 1);
    if (auto digits = with_places(place_count)) return digits;
    std::optional<std::string> longest = with_places(spec.max_fraction_count);
    if (!longest) continue;
    while (goal == SearchGoal::kShortest && ++place_count < spec.max_fraction_count) {
      if (auto digits = with_places(place_count)) return digits;
    }
    return longest;
  }
  return std::nullopt;
}

std::optional<std::string> NumberMachine::CompleteWithExponent(const Spec& spec,
                                                               const Prefix& prefix,
                                                               SearchGoal goal) {
  if (!spec.has_exponents || prefix.whole.size() != 1 || prefix.whole == "0") return std::nullopt;
  const NumberRange& sizes = (prefix.is_negative ? spec.negative : spec.positive).with_point;
  // If any exponent works, then one next to a bound does.
  std::vector<int64_t> exponents = {0};
  if (sizes.low)
    exponents.insert(exponents.end(), {sizes.low->value.point() - 1, sizes.low->value.point()});
  if (sizes.high)
    exponents.insert(exponents.end(),
                     {sizes.high->value.point() - 1, sizes.high->value.point() - 2});
  for (const Decimal& step : sizes.non_steps) exponents.push_back(step.exponent - 1);
  const int64_t written_count = std::ssize(prefix.fraction);
  for (int64_t exponent : exponents) {
    exponent = std::clamp(exponent, kMinDoubleExponent, kMaxDoubleExponent);
    std::optional<std::string> digits =
        Find(spec, prefix, sizes, spec.max_fraction_count - written_count,
             exponent - spec.max_fraction_count);
    if (!digits) continue;
    for (int64_t count = prefix.has_point ? std::max<int64_t>(written_count, 1) : 0;
         goal == SearchGoal::kShortest && count < spec.max_fraction_count; ++count) {
      if (auto fewer = Find(spec, prefix, sizes, count - written_count, exponent - count)) {
        digits = std::move(fewer);
        break;
      }
    }
    return fmt::format("{}{}e{}", prefix.has_point || digits->empty() ? "" : ".", *digits,
                       exponent);
  }
  return std::nullopt;
}

std::optional<std::string> NumberMachine::CompleteExponent(const Spec& spec, const Prefix& prefix) {
  const NumberRange& sizes = (prefix.is_negative ? spec.negative : spec.positive).with_point;
  const size_t sign_size = prefix.exponent.find_first_of("+-") == 0 ? 1 : 0;
  const size_t written_count = prefix.exponent.size() - sign_size;
  int64_t written = 0;
  std::from_chars(prefix.exponent.data() + sign_size,
                  prefix.exponent.data() + prefix.exponent.size(), written);
  Decimal size = Decimal::Parse(prefix.whole + prefix.fraction);
  const int64_t own_exponent = size.exponent - std::ssize(prefix.fraction);
  int64_t scale = 1;
  for (size_t more = 0; written_count + more <= kMaxExponentDigitCount; ++more, scale *= 10) {
    for (const int sign : {1, -1}) {
      const bool is_free = prefix.exponent.empty();
      if (written_count + more == 0 || (!is_free && (sign < 0) != prefix.exponent.starts_with('-')))
        continue;
      for (int64_t digits = 0; digits < scale && budget_.Spend(); ++digits) {
        const int64_t exponent = sign * (written * scale + digits);
        if (exponent < kMinDoubleExponent || exponent > kMaxDoubleExponent) break;
        size.exponent = own_exponent + exponent;
        if (!sizes.EdgesHold(size) ||
            !Find(spec, prefix, sizes, 0, exponent - std::ssize(prefix.fraction)))
          continue;
        return more == 0 ? ""
                         : fmt::format("{}{:0{}}", is_free && sign < 0 ? "-" : "", digits, more);
      }
    }
  }
  return std::nullopt;
}

}  // namespace lockstep::grammar
