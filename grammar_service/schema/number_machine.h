// JSON numbers within a range, in exact decimal arithmetic. A number is written plainly, or with
// one digit before the point and an exponent. Not thread-safe.
//
// Beginnings that compare alike with the range's edges and steps are one state, so a mask meets
// few.

#pragma once

#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/regex/machine.h"
#include "grammar_service/schema/contents.h"
#include "grammar_service/schema/decimal.h"
#include "grammar_service/schema/types.h"

namespace lockstep::grammar {

class NumberMachine : public Machine {
 public:
  // The machine's terms go to `terms`, whose alphabet must hold the ten digits or it has none. All
  // three must outlive it.
  NumberMachine(int max_digit_count, Contents& contents, TermPool& terms, Budget& budget)
      : max_digit_count_(max_digit_count), contents_(contents), terms_(terms), budget_(budget) {}

  // `excluded` is a content term that holds canonical forms.
  TermId Numbers(Types types, const NumberRange& range, TermId excluded);

  TermId Derive(int64_t state, uint8_t byte, TermPool& terms) override;
  std::optional<std::string> Shortest(int64_t state) override;

 private:
  // What one sign's numbers must be, without the sign.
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
    Prefix prefix;  // The first that was met.
  };

  enum class SearchGoal { kAny, kShortest };

  static std::optional<Prefix> After(const Spec& spec, Prefix prefix, char byte);
  Fingerprint KeyOf(const Spec& spec, const Prefix& prefix);
  TermId TermOf(const Spec& spec, const Prefix& prefix);
  // The rest of a number. It is empty whenever it can be.
  std::optional<std::string> Complete(const Spec& spec, const Prefix& prefix, SearchGoal goal);
  std::optional<std::string> CompletePlainly(const Spec& spec, const Prefix& prefix,
                                             SearchGoal goal);
  std::optional<std::string> CompleteWithExponent(const Spec& spec, const Prefix& prefix,
                                                  SearchGoal goal);
  std::optional<std::string> CompleteExponent(const Spec& spec, const Prefix& prefix);
  // The digits that make the prefix a number with `free_count` more, times 10^exponent.
  std::optional<std::string> Find(const Spec& spec, const Prefix& prefix, const NumberRange& sizes,
                                  int64_t free_count, int64_t exponent);

  int max_digit_count_;
  Contents& contents_;
  TermPool& terms_;
  Budget& budget_;
  std::deque<Spec> specs_;
  std::deque<State> states_;
  absl::flat_hash_map<Fingerprint, TermId> starts_;
  absl::flat_hash_map<Fingerprint, TermId> known_;
};

}  // namespace lockstep::grammar
