// Parses the text of a Lark grammar into definitions, in either dialect. Whatever only affects
// Lark's parse trees is dropped: aliases, the `?` and `!` prefixes of rules, and rule priorities.

#pragma once

#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <string_view>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/frontend/embedding.h"
#include "grammar_service/frontend/lark_pattern.h"
#include "grammar_service/grammar/notation.h"
#include "grammar_service/regex/budget.h"

namespace lockstep::grammar {

enum class LarkDialect : bool { kLark, kLlguidance };

// A grammar is read as Lark reads it, unless that fails with this error because the grammar has
// something that only llguidance takes. It is then read again in that dialect.
inline absl::Status NeedsLlguidance() { return absl::UnimplementedError("llguidance's dialect"); }

struct LarkFile;

struct LarkExpression {
  enum class Kind {
    kAlternatives,
    kSequence,
    kRepeat,
    kRule,  // With `parts`, the use of a template.
    kTerminal,
    kPattern,
    kSpecialToken,
    kSchema,
    kDeclared,  // The body of a terminal that has no pattern.
    kAnd,
    kNot,
    kShortest,       // The body of a lazy rule.
    kNestedGrammar,  // %lark { ... }
    kQuotedGrammar,  // %lark "...", whose `text` is the grammar.
    kQuotedRegex,    // %regex "...", whose `text` is the pattern.
  };

  Kind kind = Kind::kSequence;
  size_t offset_bytes = 0;
  // The name, the pattern or the schema as it was written, or the repeat's operator as `re` writes
  // it.
  std::string text;
  std::vector<LarkExpression> parts;
  LarkPattern pattern;
  int64_t min_count = 0;
  int64_t max_count = 0;
  // The number of levels that it adds to Lark's own syntax tree. Lark numbers anonymous terminals
  // from the deepest level up.
  int level_count = 1;
  // The options in brackets after `%json`.
  bool is_arguments = false;
  bool lenient = false;
  Notation notation = Notation::kJson;
  Embedding embedding = Embedding::kNone;  // kQuotedGrammar and kQuotedRegex.
  std::shared_ptr<const LarkFile> nested;  // kNestedGrammar.
};

struct LarkDefinition {
  std::string name;
  size_t offset_bytes = 0;
  int64_t priority = 0;
  std::vector<std::string> parameters;
  LarkExpression body;
  // A rule with the option lazy, suffix, stop or max_tokens stands for a terminal of its own. These
  // fields are for that terminal.
  std::string rule_name;
  bool is_lazy = false;
  int max_token_count = 0;
};

struct LarkFile {
  // "line 3, column 7"
  std::string LocationOf(size_t offset_bytes) const;
  absl::Status Refuse(size_t offset_bytes, std::string_view why) const;
  // Null if there is none.
  const LarkDefinition* Find(std::string_view name) const;

  std::string_view text;
  LarkDialect dialect = LarkDialect::kLark;
  // The options of %llguidance.
  bool allows_initial_skip = false;
  bool ignores_once = false;
  std::vector<LarkDefinition> definitions;  // Rules and terminals, as written.
  std::map<std::string, size_t, std::less<>> indices;
  std::vector<LarkExpression> ignored;  // Terminals.
};

bool IsLarkTerminalName(std::string_view name);

// `text` must be UTF-8, and outlive the result.
absl::StatusOr<LarkFile> ParseLark(std::string_view text, LarkDialect dialect, int64_t max_depth,
                                   Budget& budget);

}  // namespace lockstep::grammar
