// Finds, from a lexer state, the shortest text that finishes the lexeme as each possible terminal.
// Where necessary the text passes through ignored lexemes, such as a space between two names. Ties
// are broken by BytesByPreference. Not thread-safe.
//
// Candidates that do not compete are solved one by one from their terms. Otherwise it searches the
// lexer's states breadth first.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "grammar_service/parser/contextual_lexer.h"
#include "grammar_service/regex/shortest.h"

namespace lockstep::grammar {

class LexerPaths {
 public:
  struct Path {
    Symbol terminal;  // kEndOfText stands for every terminal that is not lexed from text.
    std::string text;
    TermIds guards;  // The guards with which the lexeme may end.
    // The possible states of the last lexeme, without columns. Not for Lexer::Mode::kAnyMatch.
    absl::InlinedVector<LexerState, 2> states;
  };

  LexerPaths(const Grammar& grammar, ContextualLexer& contextual_lexer, Automaton& automaton)
      : grammar_(grammar), contextual_lexer_(contextual_lexer), automaton_(automaton) {}

  // Each path has at least one byte. The result is valid for as long as this object.
  const std::vector<Path>& From(ContextualLexer::Start start);

 private:
  std::vector<Path> OfAnyMatches(LexerState state);
  std::vector<Path> Search(ContextualLexer::Start start);

  const Grammar& grammar_;
  ContextualLexer& contextual_lexer_;
  Automaton& automaton_;
  TextSearch search_{automaton_.terms, automaton_.deriver, automaton_.budget};
  absl::node_hash_map<std::pair<ScannerId, LexerState>, std::vector<Path>> known_;
  const std::vector<Path> none_;
};

}  // namespace lockstep::grammar
