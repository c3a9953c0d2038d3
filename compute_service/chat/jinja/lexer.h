// Splits a template into tokens, as Jinja does with trim_blocks and lstrip_blocks.

#pragma once

#include <cstddef>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"

namespace lockstep::compute::jinja {

struct Token {
  enum class Kind {
    kText,    // Between tags, with its whitespace already trimmed.
    kSymbol,  // An operator, a bracket, or one of {{ }} {% %}.
    kName,
    kString,  // Without quotes and escapes.
    kNumber,
    kEnd,
  };

  Kind kind = Kind::kEnd;
  std::string text;
  size_t offset = 0;  // In the source.
};

// Returns `source` with "\n" for every line ending and without a final newline, which is how Jinja
// reads it.
std::string NormalizeLineEnds(std::string_view source);

// `source` is normalized UTF-8. The last token is kEnd. An error gives its line and column.
absl::StatusOr<std::vector<Token>> Tokenize(std::string_view source);

}  // namespace lockstep::compute::jinja
