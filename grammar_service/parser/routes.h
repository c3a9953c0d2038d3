// The shortest texts that take a lexeme to each terminal, through ignored text where that is
// needed. Of two equally short ones it takes the first in BytesByPreference. Not thread-safe.

#pragma once

#include <span>
#include <string>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "grammar_service/parser/scanners.h"
#include "grammar_service/regex/shortest.h"

namespace lockstep::grammar {

class Routes {
 public:
  struct Route {
    Symbol terminal;  // kEndOfText stands for every terminal that is no text.
    std::string text;
    TermIds guards;  // It may leave any of these.
    // Where its last lexeme may stand, uncounted. Not for Lexer::Mode::kAnyMatch.
    absl::InlinedVector<LexerState, 2> states;
  };

  Routes(const Grammar& grammar, Scanners& scanners, Automaton& automaton)
      : grammar_(grammar), scanners_(scanners), automaton_(automaton) {}

  // Each text has a byte at least. The result lasts as long as this object.
  const std::vector<Route>& From(Scanners::Start start);

 private:
  std::vector<Route> OfAnyMatches(LexerState state);
  std::vector<Route> Search(Scanners::Start start);

  const Grammar& grammar_;
  Scanners& scanners_;
  Automaton& automaton_;
  TextSearch search_{automaton_.terms, automaton_.deriver, automaton_.budget};
  absl::node_hash_map<std::pair<ScannerId, LexerState>, std::vector<Route>> known_;
  const std::vector<Route> none_;
};

}  // namespace lockstep::grammar
