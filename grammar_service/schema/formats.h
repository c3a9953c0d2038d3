// The values of `format`.

#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "grammar_service/schema/patterns.h"

namespace lockstep::grammar {

enum class FormatMode {
  kStandard,
  kAlone,          // The default reading.
  kBesidePattern,  // The same, and a time may omit its seconds and its zone.
};

struct Format {
  enum class Support { kEnforced, kUnenforceable, kUnknown };

  Support support = Support::kEnforced;
  TermId content = kAnyText;
  int64_t max_length = kUnbounded;
  // The part of `content` that the default reading writes, if that is not all of it.
  std::optional<TermId> written_content;
  // Set in place of `content` if only these are known to be texts of the format.
  std::optional<TermId> known_texts;
  bool is_unescaped = false;  // All its characters are ASCII that needs no escape.
};

Format FormatNamed(std::string_view name, FormatMode mode, Patterns& patterns);

}  // namespace lockstep::grammar
