// Builds a grammar's terminals from a Lark file: the named terminals, and the anonymous strings and
// patterns in its rules. It reproduces Lark's order of terminals, which decides the first match: by
// priority, then greatest match length, then pattern length, then name. Not thread-safe.

#pragma once

#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "grammar_service/frontend/lark_syntax.h"
#include "grammar_service/grammar/source.h"
#include "grammar_service/parser/compiled_grammar.h"
#include "grammar_service/regex/lowering.h"

namespace lockstep::grammar {

// Where a file's terminals stand in the whole grammar.
struct LarkScope {
  int number = 0;  // See Terminal::scope. It is 0 for the outermost file.
  Embedding embedding = Embedding::kNone;
  bool is_quoted = false;  // The file is, or is inside, a quoted grammar.
};

class LarkTerminals {
 public:
  LarkTerminals(const LarkFile& file, LarkScope scope, const CompileOptions& options,
                const Limits& limits, Budget& budget, Translation& translation);

  // Call the next four methods in this order. This one computes the pattern of each named terminal.
  absl::Status ComposeNamed();
  // Gives the patterns of a rule the names that Lark would, which break ties between terminals.
  void NameAnonymous(const LarkExpression& rule_body);
  // Returns the symbol for a terminal's name, a pattern, a schema or a special token. Only
  // terminals that are used get a symbol.
  absl::StatusOr<Symbol> SymbolOf(const LarkExpression& use);
  // Whether a result of SymbolOf may also be left out, because its pattern matches the empty text.
  bool IsOptional(Symbol terminal) const { return optional_.contains(terminal); }
  // Marks the ignored terminals, gives all their rank and their keywords, and sets the
  // grammar's Indentation if it declares _INDENT and _DEDENT and uses one.
  absl::Status Finish();
  // The bytes with which a hidden match could start. Different plain strings are tried longest
  // first, so they cannot hide each other.
  ByteSet HiddenMatchBytes() const;

 private:
  struct Entry {
    std::string name;   // The name that Lark would give it.
    std::string shown;  // The name used in reports.
    size_t offset_bytes = 0;
    int64_t priority = 0;
    LarkPattern pattern;
    Symbol symbol = kEndOfText;  // kEndOfText until the terminal is used.
    int64_t max_width = 0;
  };

  absl::StatusOr<LarkPattern> Compose(const LarkExpression& expression, int depth);
  absl::StatusOr<LarkPattern> ComposeNamed(std::string_view name, size_t offset_bytes, int depth);
  absl::StatusOr<LarkPattern> ComposeAlternatives(std::vector<LarkPattern> parts,
                                                  size_t offset_bytes);
  absl::StatusOr<Regex> Parse(const LarkPattern& pattern, size_t offset_bytes);
  Locator LocatorOf(const LarkPattern& pattern, size_t offset_bytes) const;
  absl::Status CheckNested(const Entry& entry, const Regex& regex) const;
  absl::Status Lower(Entry& entry);
  absl::StatusOr<Symbol> SymbolNamed(std::string_view name);
  absl::StatusOr<Symbol> AddSchema(const LarkExpression& use);
  // Lets no ignored text follow other ignored text.
  void IgnoreOnlyOnce(const std::vector<Symbol>& ignored);
  bool IsDeclared(std::string_view name) const;
  absl::Status FindIndentation();
  // If any terminal starts with `\b`, every terminal must record whether it ends in a word
  // character.
  absl::Status MarkWordEnds();
  void FindLines(std::vector<const Entry*> entries);
  void FindKeywords(const std::vector<const Entry*>& by_rank);

  const LarkFile& file_;
  const LarkScope scope_;
  const CompileOptions& options_;
  const Limits& limits_;
  int64_t max_depth_;
  Budget& budget_;
  Translation& translation_;
  RegexLowering lowering_;
  std::map<std::string, Entry, std::less<>> by_name_;
  std::map<std::string, Entry*> by_pattern_;
  // Special tokens, schemas and declared terminals, by how they are written.
  std::map<std::string, Symbol> unlexed_;
  std::set<std::string_view> composing_;
  std::set<Symbol> optional_;
  int anonymous_count_ = 0;
};

}  // namespace lockstep::grammar
