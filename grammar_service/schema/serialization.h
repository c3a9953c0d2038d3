// How declared keys, listed strings and numbers are serialized as JSON. Not thread-safe.

#pragma once

#include <string>
#include <string_view>

#include "grammar_service/grammar/source.h"
#include "grammar_service/regex/term_pool.h"
#include "grammar_service/schema/decimal.h"
#include "grammar_service/schema/types.h"

namespace lockstep::grammar {

// The characters with a short escape, and the letter after the backslash for each.
inline constexpr std::string_view kEscaped = "\"\\/\b\f\n\r\t";
inline constexpr std::string_view kEscapeLetters = "\"\\/bfnrt";

// Returns the only allowed serialization of a declared key or a listed string, which escapes just
// what JSON requires.
std::string Quote(std::string_view content, char quote = '"');

// Builds the terms for numbers that need no range check. NumberMachine handles the others.
class NumberSerialization {
 public:
  NumberSerialization(const CompileOptions& options, TermPool& terms)
      : options_(options), terms_(terms) {}

  // Any number of these types. `types` holds none, or kIntegerType and perhaps more.
  TermId Numbers(Types types);
  // Matches the allowed serializations of one number as any of these types, such as `1` and `1.0`.
  TermId Number(const Decimal& number, Types types);

 private:
  TermId OneOf(std::string_view bytes) { return terms_.Bytes(ByteSet::Of(bytes)); }
  TermId Fraction(std::string_view digits);

  const CompileOptions& options_;
  TermPool& terms_;
};

}  // namespace lockstep::grammar
