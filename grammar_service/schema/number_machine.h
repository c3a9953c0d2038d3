// Matches the JSON numbers that meet `minimum`, `maximum` and `multipleOf`, in exact decimal
// arithmetic. A number is written plainly, or with one digit before the point and an exponent. Not
// thread-safe.
//
// A state is a prefix of a number, and exists only if some further digits give a valid number. For
// integers from 10 to 25, `2` is a state and `3` is not. Prefixes of equal length that compare
// alike with the bounds and have equal remainders share one state, so a mask meets few states.

#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "grammar_service/regex/fingerprint_map.h"
#include "grammar_service/regex/machine.h"
#include "grammar_service/schema/contents.h"
#include "grammar_service/schema/decimal.h"
#include "grammar_service/schema/types.h"

namespace lockstep::grammar {

class NumberMachine : public Machine {
 public:
  // The machine adds its terms to `terms`. If that pool's alphabet lacks a digit, no number
  // matches. All three references must outlive the machine.
  NumberMachine(int max_digit_count, Contents& contents, TermPool& terms, Budget& budget)
      : max_digit_count_(max_digit_count), contents_(contents), terms_(terms), budget_(budget) {}

  // `excluded` is a content term that matches Decimal::Canonical of the numbers to leave out.
  TermId Numbers(Types types, const NumberRange& range, TermId excluded);

  TermId Derive(int64_t state, uint8_t byte, TermPool& terms) override;
  std::optional<std::string> Shortest(int64_t state) override;

 private:
  // The constraints on the absolute value of the numbers with one sign.
  struct Sizes {
    NumberRange as_integer;
    NumberRange with_point;
  };

  struct Spec {
    Types types;
    TermId excluded;
    Sizes positive;
    Sizes negative;
    int64_t max_whole_count;
    int64_t max_fraction_count;
    bool has_exponents;
    Fingerprint fingerprint;
  };

  // The beginning of a number.
  struct Prefix {
    bool is_negative = false;
    bool has_point = false;
    bool has_exponent = false;
    std::string whole;
    std::string fraction;
    std::string exponent;  // With its sign.
  };

  struct State {
    const Spec* spec;
    Prefix prefix;  // The first prefix that reached this state.
  };

  enum class SearchGoal { kAny, kShortest };

  static std::optional<Prefix> After(const Spec& spec, Prefix prefix, char byte);
  Fingerprint KeyOf(const Spec& spec, const Prefix& prefix);
  TermId TermOf(const Spec& spec, const Prefix& prefix);
  // Returns a suffix that makes the prefix a valid number. It is empty if the prefix is one
  // already.
  std::optional<std::string> Complete(const Spec& spec, const Prefix& prefix, SearchGoal goal);
  std::optional<std::string> CompletePlainly(const Spec& spec, const Prefix& prefix,
                                             SearchGoal goal);
  std::optional<std::string> CompleteWithExponent(const Spec& spec, const Prefix& prefix,
                                                  SearchGoal goal);
  std::optional<std::string> CompleteExponent(const Spec& spec, const Prefix& prefix);
  // Returns `free_count` digits that make the prefix, times 10^exponent, a valid number.
  std::optional<std::string> Find(const Spec& spec, const Prefix& prefix, const NumberRange& sizes,
                                  int64_t free_count, int64_t exponent);

  int max_digit_count_;
  Contents& contents_;
  TermPool& terms_;
  Budget& budget_;
  std::deque<Spec> specs_;
  std::deque<State> states_;
  FingerprintMap<TermId> starts_;
  FingerprintMap<TermId> known_;
};

}  // namespace lockstep::grammar
