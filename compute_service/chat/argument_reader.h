// Turns the arguments of one tool call into JSON while they are being generated. The grammar has
// already checked them, so a reader validates nothing. Not thread-safe.

#pragma once

#include <map>
#include <memory>
#include <optional>
#include <string>
#include <string_view>

#include "compute_service/chat/call_syntax.h"

namespace lockstep::compute {

// In the tagged notation a string has no quotes. This says what else an argument may be.
struct OtherTypes {
  bool null = false;
  bool boolean = false;
  bool number = false;
  bool array = false;
  bool object = false;
};
// By the argument's name. The entry without a name is for all others.
using ArgumentTypes = std::map<std::optional<std::string>, OtherTypes>;

class ArgumentReader {
 public:
  // Only ArgumentNotation::kTagged needs `types`.
  static std::unique_ptr<ArgumentReader> Create(ArgumentNotation notation, ArgumentTypes types);

  // The byte that arguments in a notation start with.
  static char FirstByteOf(ArgumentNotation notation);

  virtual ~ArgumentReader() = default;

  // Appends what the byte settles to `json`, and returns whether the arguments have ended. Gemma's
  // delimiter of strings is passed as kStringDelimiterByte.
  virtual bool Take(char byte, std::string& json) = 0;
};

}  // namespace lockstep::compute
