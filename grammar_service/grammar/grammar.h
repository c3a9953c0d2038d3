// The intermediate form to which every kind of constraint is translated: BNF rules over terminals,
// most of which are regular terms. A piece of text that matches a terminal is a lexeme, and a text
// that the start symbol derives is a complete output.

#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

// Terminals count up from 0, and nonterminals down from -1.
using Symbol = int32_t;

constexpr bool IsTerminal(Symbol symbol) { return symbol >= 0; }
// Turns an index into Grammar::nonterminals into its symbol, and back.
constexpr int32_t FlipNonterminal(int32_t index_or_symbol) { return ~index_or_symbol; }

inline constexpr Symbol kEndOfText = 0;

inline constexpr int kNoScope = -1;

struct Terminal {
  enum class Kind {
    kText,          // Lexed by `term`.
    kSpecialToken,  // One control token. `name` is its name, or <[id]>.
    kSchema,        // A whole JSON value, which has a grammar of its own: see FrameRules.
    kFramed,        // A terminal of that JSON grammar. The stack's top frame supplies its terms.
    kBlockMark,     // Opens or closes an indented block. It has no text: see Indentation.
    kEndOfText,
  };

  Kind kind = Kind::kText;
  std::string name;
  int schema = 0;           // kSchema: its index among the translation's.
  TermId term = kNoText;    // Resolved, except for a leading `\b`. An empty match does not count.
  bool is_ignored = false;  // May stand between any two terminals.
  bool is_last = false;     // Nothing can follow it, so masks need not look past its end.
  int bracket_step = 0;     // Under Indentation: 1 if it opens a bracket, -1 if it closes one.

  // The remaining fields are only for Lexing::kFirstMatch.
  // Each nested grammar has a scope of its own. Ignored text may stand only where a terminal of its
  // scope may come next, and not before the first terminal of a nested grammar.
  int scope = 0;
  bool is_lazy = false;     // Of the lazy terminals that compete, the shortest match wins.
  int max_token_count = 0;  // If it is not 0, see token_limits.h.
  int rank = 0;             // Lower ranks are tried first.
  int tier = 0;  // One tier for each Lark priority. A match beats every match in a greater tier.
  // Set if it matches non-ASCII text only through case folding, as `ſ` matches `s`. Such matches
  // are not intended, so they are not added as longest matches.
  bool is_meant_as_ascii = false;
  int line = 0;  // Where the grammar defines it.
  // A string terminal that this pattern also matches, such as "if" for a NAME. Where both are
  // candidates, a match of the pattern with exactly that text counts as the string, as in Lark.
  struct Keyword {
    Symbol terminal;
    bool is_embedded;  // The string is then not tried on its own.
  };
  std::vector<Keyword> keywords;  // By rank.
};

struct Rule {
  Symbol left;
  std::vector<Symbol> right;
  bool closes_frame = false;  // Reducing it ends a JSON array or object: see FrameRules::Close.
};

// How a text is split into lexemes.
enum class Lexing {
  kAny,         // Every way to split it counts.
  kFirstMatch,  // As Lark's contextual lexer does it.
};

// Python-style blocks. A newline's lexeme includes the blanks that start the next line. If they are
// wider than the current block's, an `indent` follows the newline. If they are narrower, one
// `dedent` follows for each block that they close. The end of the text closes all blocks. Inside
// brackets, newlines are ignored.
struct Indentation {
  Symbol newline;
  Symbol indent;
  Symbol dedent;
};

struct Grammar {
  Symbol AddTerminal(Terminal terminal);
  Symbol AddNonterminal(std::string name);
  const std::string& NameOf(Symbol symbol) const;
  // Formats a rule for a report, as in `pair: KEY ":" value`.
  std::string Describe(const Rule& rule) const;

  // Removes the rules that derive no text, given which terminals match nothing. Returns whether the
  // start symbol still derives a text.
  bool Prune(const std::vector<bool>& is_terminal_empty);

  Lexing lexing = Lexing::kAny;
  std::optional<Indentation> indentation;  // Only for Lexing::kFirstMatch.
  // Only for Lexing::kFirstMatch. If it is set, the longest matches count as well as the first.
  // They can differ from it only in lexemes that start with one of these bytes.
  std::optional<ByteSet> longest_match_bytes;
  // Only for Lexing::kFirstMatch. A terminal starts with `\b`, so all leave TermPool::WordMark in
  // the guard of an end that follows a word character.
  bool marks_words = false;
  bool may_start_with_ignored = true;
  // Some terminals look ahead to keep this text out of a nested grammar. A relaxed terminal still
  // heeds that part of its guard.
  std::string kept_out_text;
  bool has_token_limits = false;  // A terminal has a `max_token_count`.
  std::vector<Terminal> terminals = {{.kind = Terminal::Kind::kEndOfText, .name = "the end"}};
  std::vector<std::string> nonterminals;
  std::vector<Rule> rules;
  Symbol start = FlipNonterminal(0);
};

}  // namespace lockstep::grammar
