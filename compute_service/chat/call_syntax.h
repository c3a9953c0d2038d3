// Describes a format in which a tool call is fixed text around a name and its arguments. Both the
// grammar of calls and their parser are derived from it. Control tokens are given by their names.

#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "common/tokens/token_mask.h"

namespace lockstep::compute {

// How arguments are written. docs/grammars.md has the rules of each notation.
enum class ArgumentNotation { kJson, kTagged, kGemma, kPython };

struct CallSyntax {
  bool has_headers() const { return !answer_header.empty(); }
  bool is_list() const { return !list_start.empty(); }

  // A call is `opener`, `before_name`, the name, `after_name`, the arguments and `closer`.
  std::string_view opener;
  // This much white space may follow the opener's first byte, which must then be a brace.
  int max_opener_gap_bytes = 0;
  // A regular expression for what free text may not contain: the opener, and near misses of it. A
  // model that starts to write such text is steered into a call, or away from it if calls are
  // forbidden. It is empty in a format with headers, where no text can be mistaken for a call.
  std::string_view opener_pattern;
  // What models are known to write in place of `opener` and `before_name`. The pattern must match
  // these too. Where text may come before a call, they have the same first byte as the opener.
  std::vector<std::string_view> other_starts;
  // A reply is either one call or text. The pattern then applies only to the start of the text.
  bool is_whole_reply = false;

  // If these are set, `opener` comes only once, and the rest of each call is an item between them.
  std::string_view list_start;
  std::string_view list_end;

  std::string_view before_name;
  std::string_view after_name;
  ArgumentNotation notation = ArgumentNotation::kJson;
  std::string_view closer;
  std::string_view separator;  // Between calls.
  // The separator may be doubled, and may also follow the last call.
  bool has_loose_separator = false;

  // The model may give a call an id of nine letters and digits, which is ignored. It follows the
  // name, after this control token, or it is the member "id" after the arguments.
  std::string_view id_token;
  bool has_id_member = false;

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
