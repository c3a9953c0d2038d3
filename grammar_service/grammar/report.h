// What compiling a constraint found out, for the person who wrote it.

#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/status/status.h"
#include "grammar_service/grammar/notation.h"

namespace lockstep::grammar {

// A message about a JSON Schema that a Lark grammar embeds with `%json`, with its location as data.
struct SchemaNote {
  bool operator==(const SchemaNote&) const = default;

  int line = 0;      // The line of the Lark text on which the schema starts, counted from 1.
  std::string text;  // The end of the full message, after "%json at line L, column C: ".
};

// Attaches a note to an error, without changing its code or message.
absl::Status WithSchemaNote(const SchemaNote& note, absl::Status error);
// Returns the attached note, or nothing if the error does not concern an embedded schema.
std::optional<SchemaNote> SchemaNoteOf(const absl::Status& error);

struct CompileReport {
  int terminal_count = 0;
  int rule_count = 0;  // Alternatives, once the EBNF operators are expanded.
  int parser_state_count = 0;
  int conflict_count = 0;  // The total. `conflicts` describes only the first few.

  // Each entry below is one line of text that names its location.
  std::vector<std::string> enforced;   // Each enforced schema keyword, and how often it occurs.
  std::vector<std::string> conflicts;  // The parser follows all actions of a conflict.
  std::vector<std::string> relaxed;    // Where Lark's lexing rule is relaxed to avoid a dead end.
  std::vector<std::string> left_out;   // Keywords that the lenient option does not enforce.
  std::vector<std::string> ignored;    // Unknown formats and keywords, which are only annotations.
  // Where a text is allowed that Lark's own lexer would split differently.
  std::vector<std::string> lexer_differences;
  // For a Lark grammar: one for each entry of `left_out`, in the same order. Otherwise empty.
  std::vector<SchemaNote> left_out_notes;
  std::vector<TaggedArgument> tagged_arguments;
};

}  // namespace lockstep::grammar
