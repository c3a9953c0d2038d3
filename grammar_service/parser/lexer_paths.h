// The shortest texts that take a lexeme to each terminal, through ignored text where that is
// needed. Of two equally short ones it takes the first in BytesByPreference. Not thread-safe.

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
    Symbol terminal;  // kEndOfText stands for every terminal that is no text.
    std::string text;
    TermIds guards;  // It may leave any of these.
    // Where its last lexeme may stand, uncounted. Not for Lexer::Mode::kAnyMatch.
    absl::InlinedVector<LexerState, 2> states;
  };

  LexerPaths(const Grammar& grammar, ContextualLexer& contextual_lexer, Automaton& automaton)
      : grammar_(grammar), contextual_lexer_(contextual_lexer), automaton_(automaton) {}

  // Each text has a byte at least. The result lasts as long as this object.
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
