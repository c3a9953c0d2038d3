// The one intermediate form: BNF rules over terminals that are regular terms.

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

struct Terminal {
  enum class Kind {
    kText,          // Lexed by `term`.
    kSpecialToken,  // One control token. `name` is its name, or <[id]>.
    kSchema,        // A whole JSON value, which has a grammar of its own: see FrameRules.
    kFramed,        // In that grammar. Lexed as the stack's top frame says.
    kBlockMark,     // Opens or closes an indented block. It has no text: see Indentation.
    kEndOfText,
  };

  Kind kind = Kind::kText;
  std::string name;
  int schema = 0;           // kSchema: its index among the translation's.
  TermId term = kNoText;    // Settled but for a leading `\b`. Its empty match does not count.
  bool is_ignored = false;  // May stand between any two terminals.
  bool is_last = false;     // Nothing follows it, which saves masks the search.
  int bracket_step = 0;     // Under Indentation: 1 if it opens a bracket, -1 if it closes one.

  // For Cut::kFirstMatch alone.
  int rank = 0;  // Lower ranks are tried first.
  int tier = 0;  // Equal for equal priorities. A match hides all those of a greater tier.
  // Only ignoring case lets it match more than ASCII, as `ſ` for `s`. Nobody means such a text.
  bool is_meant_as_ascii = false;
  int line = 0;  // Where the grammar defines it.
  // A string that this pattern matches whole. Where both are candidates, a match of the pattern
  // with the string's text counts as the string.
  struct Keyword {
    Symbol terminal;
    bool is_embedded;  // The string is then not tried on its own.
  };
  std::vector<Keyword> keywords;  // By rank.
};

struct Rule {
  Symbol left;
  std::vector<Symbol> right;
  bool closes_frame = false;  // Its top frame is handed to the frame below: see FrameRules.
};

// How a text is cut into terminals.
enum class Lexing {
  kAny,         // Every cut counts.
  kFirstMatch,  // As Lark's contextual lexer does it.
};

// Blocks as Python has them. A newline's lexeme ends with the blanks that start the next line. If
// they are wider than the block's, `indent` follows it; if narrower, one `dedent` for each block
// that they close. The end of the text closes all blocks. Between brackets a newline is ignored.
struct Indentation {
  Symbol newline;
  Symbol indent;
  Symbol dedent;
};

struct Grammar {
  Symbol AddTerminal(Terminal terminal);
  Symbol AddNonterminal(std::string name);
  const std::string& NameOf(Symbol symbol) const;
  // `pair: KEY ":" value`
  std::string Describe(const Rule& rule) const;

  // Drops the rules that no sentence can use, given which terminals have no text. Returns whether a
  // sentence is left.
  bool Prune(const std::vector<bool>& is_terminal_empty);

  Lexing lexing = Lexing::kAny;
  std::optional<Indentation> indentation;  // For Cut::kFirstMatch alone.
  // For Cut::kFirstMatch alone. If it is set, the longest matches count as well as the first. They
  // can differ from it only in lexemes that start with one of these bytes.
  std::optional<ByteSet> longest_match_bytes;
  // For Cut::kFirstMatch alone. A terminal starts with `\b`, so all leave TermPool::WordMark in the
  // guard of an end that follows a word character.
  bool marks_words = false;
  std::vector<Terminal> terminals = {{.kind = Terminal::Kind::kEndOfText, .name = "the end"}};
  std::vector<std::string> nonterminals;
  std::vector<Rule> rules;
  Symbol start = FlipNonterminal(0);
};

}  // namespace lockstep::grammar
