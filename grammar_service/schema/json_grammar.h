// The fixed grammar of JSON's structure, which all schemas share. It checks only the punctuation.
// The schema's frames decide which keys and scalars are allowed: see FrameRules.

#pragma once

#include "grammar_service/parser/lalr_table.h"

namespace lockstep::grammar {

enum JsonTerminal : Symbol {
  kSpace = 1,  // Around the whole value. All other whitespace is part of a punctuation mark.
  kOpenBrace,
  kCloseBrace,
  kOpenBracket,
  kCloseBracket,
  kComma,
  kColon,
  kKey,
  kScalar,
  kKeyAndColon,  // A key without quotes, in a notation other than JSON.
};

const LalrTable& JsonTable();

}  // namespace lockstep::grammar
