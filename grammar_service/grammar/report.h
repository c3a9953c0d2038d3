// What compiling a constraint found out, for the person who wrote it.

#pragma once

#include <string>
#include <vector>

namespace lockstep::grammar {

struct CompileReport {
  int terminal_count = 0;
  int rule_count = 0;  // Alternatives, once the EBNF operators are expanded.
  int parser_state_count = 0;
  int conflict_count = 0;  // All of them: `conflicts` describes only the first few.

  // Each entry is one line of text that names its place.
  std::vector<std::string> enforced;   // Each keyword of a schema, and how often it stands.
  std::vector<std::string> conflicts;  // Followed both ways.
  std::vector<std::string> relaxed;    // Where any cut into terminals counts, not Lark's alone.
  std::vector<std::string> left_out;   // Keywords that the lenient option does not enforce.
  std::vector<std::string> ignored;    // Unknown formats and keywords, which are only annotations.
  // Where a text is allowed that Lark's own lexer would cut differently.
  std::vector<std::string> lexer_differences;
};

}  // namespace lockstep::grammar
