// Reads the text of a grammar in llama.cpp's GBNF, or in XGrammar's dialect of it, into rules.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/grammar/grammar.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

struct GbnfExpression {
  enum class Kind { kAlternatives, kSequence, kRepeat, kRule, kText, kSpecialToken, kSchema };

  Kind kind = Kind::kSequence;
  // Its span in the grammar's text. For kRule, that is the rule's name.
  std::string_view source;
  std::vector<GbnfExpression> parts;
  TermId term = kNoText;  // kText.
  size_t rule = 0;        // kRule: its index in the file.
  std::string token;      // kSpecialToken: its name, or <[id]>.
  int64_t min_count = 0;
  int64_t max_count = 0;
  Symbol schema = kEndOfText;  // kSchema, which only a structural tag has: its terminal.
};

struct GbnfRule {
  std::string_view name;
  GbnfExpression body;
};

struct GbnfFile {
  std::vector<GbnfRule> rules;  // If a name is defined twice, the later rule wins.
  size_t root = 0;
  // The tokens that follow a `!`. The vocabulary must have them as special tokens.
  std::vector<std::string> excluded_tokens;
};

// `text` must be UTF-8, and outlive the result.
absl::StatusOr<GbnfFile> ParseGbnf(std::string_view text, int64_t max_depth, TermPool& terms,
                                   Budget& budget);

}  // namespace lockstep::grammar
