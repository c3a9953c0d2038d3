// The regular terms that spell JSON's listed values and its free numbers. Not thread-safe.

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

// The one spelling of a declared key or a listed string: only what JSON must escape is escaped.
std::string Quote(std::string_view content);

class NumberSerialization {
 public:
  NumberSerialization(const CompileOptions& options, TermPool& terms)
      : options_(options), terms_(terms) {}

  // Any number of these types. `types` holds none, or kIntegerType and perhaps more.
  TermId Numbers(Types types);
  // One number, spelled as any of these types.
  TermId Number(const Decimal& number, Types types);

 private:
  TermId OneOf(std::string_view bytes) { return terms_.Bytes(ByteSet::Of(bytes)); }
  TermId Fraction(std::string_view digits);

  const CompileOptions& options_;
  TermPool& terms_;
};

}  // namespace lockstep::grammar
