// Describes a format in which a tool call is fixed text around a name and JSON arguments. Both the
// grammar of calls and their parser are derived from it. Control tokens are given by their names.

#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "common/tokens/token_mask.h"

namespace lockstep::compute {

struct CallSyntax {
  bool has_headers() const { return !answer_header.empty(); }

  // A call is `opener`, `before_name`, the name, `after_name`, the arguments and `closer`.
  std::string_view opener;
  // This much white space may follow the opener's first byte, which must then be a brace.
  int max_opener_gap_bytes = 0;
  // A regular expression for what free text may not contain: the opener, and near misses of it. A
  // model that starts to write such text is steered into a call, or away from it if calls are
  // forbidden. It is empty in a format with headers, where no text can be mistaken for a call.
  std::string_view opener_pattern;
  std::string_view before_name;
  std::string_view after_name;
  std::string_view closer;
  std::string_view separator;  // Between calls.
  // These surround an answer under a JSON Schema, if it could otherwise be mistaken for a call.
  std::string_view before_answer;
  std::string_view after_answer;
  // In some formats every part of a reply starts with a header and ends with a control token. These
  // are the headers of the answer, and of text that comes before calls.
  std::string_view answer_header;
  std::string_view preamble_header;
  // The names in the texts above that the vocabulary has as control tokens.
  std::vector<std::pair<std::string_view, TokenId>> control_tokens;
};

}  // namespace lockstep::compute
