// Says how the next lexeme starts, given the parser's top state and the guard that the last lexeme
// left. Not thread-safe.
//
// The candidates are the terminals in the state's action row and the ignored ones. A terminal of
// the row that no text can be lexed as, even after ignored text, would make a dead end. There the
// cut is relaxed: the terminal is also lexed on its own, free of its rivals, and if that is not
// enough, of the guard. So any terminal that the parser can shift can be written.
//
// Where the longest matches count too, a second lexeme starts beside the first, and ends only with
// the matches that the first hides. It has no say in which cuts are relaxed, so it only adds texts.

#pragma once

#include <array>
#include <cstdint>
#include <deque>
#include <optional>
#include <span>
#include <tuple>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/node_hash_map.h"
#include "grammar_service/grammar/grammar.h"
#include "grammar_service/lexer/automaton.h"
#include "grammar_service/parser/lalr_table.h"

namespace lockstep::grammar {

// A set of candidates.
using ScannerId = int32_t;

// Any other label is a terminal.
inline constexpr Label kIgnoredLabel = -1;
inline constexpr Label kShiftedLabel = -2;  // Not text: a terminal has just been shifted.

// What a grammar with Indentation makes of a newline. Between brackets it is ignored.
enum class Newlines : bool { kCount, kIgnored };

class ContextualLexer {
 public:
  struct Start {
    ScannerId scanner;
    LexerState state;
    Symbol relaxed = kEndOfText;  // The terminal for whose sake alone it starts, if any.
  };

  // A place between two lexemes.
  struct Boundary {
    std::vector<Start> starts;
    bool may_leave_text = false;  // For the end of the text, or for a special token.
    std::vector<Symbol> relaxed;
  };

  ContextualLexer(const Grammar& grammar, const LalrTable& table, Automaton& automaton);

  ScannerId Of(ParserState state, Newlines newlines = Newlines::kCount);
  // The lexeme that finds the scanner's hidden matches, or kDeadState if there are none.
  LexerState HiddenStartOf(ScannerId scanner) const;
  // The lexeme that finds its first match, for a scanner that Of has given.
  LexerState FirstStartOf(ScannerId scanner) const { return scanners_[scanner].starts[0]; }

  // References last as long as this object.
  const Boundary& AfterTerminal(ScannerId scanner, TermId guard);
  const Boundary& AfterIgnored(ScannerId scanner, TermId guard);
  // The terminals that can come next after ignored text that left `guard`, rising.
  const std::vector<Symbol>& Writable(ScannerId scanner, TermId guard);

 private:
  struct Scanner {
    std::vector<Symbol> terminals;
    std::vector<LexerState> starts;
    std::vector<LexerState> starts_after_word;  // Only if the grammar marks words.
    Newlines newlines = Newlines::kCount;
    std::optional<ScannerId> without_hidden;  // Set if some starts look for hidden matches.
  };
  // What competes for one lexeme.
  struct CandidateSet {
    std::vector<Lexer::Candidate> candidates;  // By rank.
    std::vector<int32_t> tiers;                // [candidate]
    std::vector<Lexer::Rename> renames;
  };
  template <typename Value>
  using ByScannerAndGuard = absl::node_hash_map<std::pair<ScannerId, TermId>, Value>;

  ScannerId Add(Scanner scanner);
  // Adds a scanner with a start for each group, and for the hidden matches that start with `bytes`.
  ScannerId Add(Scanner scanner, Lexer::Mode mode, std::span<const CandidateSet> groups,
                const ByteSet& bytes);
  // The rivals as they start after a word character.
  CandidateSet AfterWord(CandidateSet candidate_set);
  bool HasWordMark(TermId guard);
  LexerState StartHidden(Lexer::Mode mode, const CandidateSet& candidate_set, const ByteSet& bytes);
  CandidateSet CandidatesOf(const std::vector<Symbol>& row, Newlines newlines);
  ScannerId AloneFor(Symbol terminal, Newlines newlines, Lexer::Mode mode);
  std::vector<Symbol> TerminalsOf(ParserState state, Newlines newlines) const;
  void AddCandidate(Symbol terminal, bool is_ignored, CandidateSet& candidate_set) const;
  const std::vector<Symbol>& WritableByFirstMatch(ScannerId scanner, TermId guard) {
    return Writable(scanners_[scanner].without_hidden.value_or(scanner), guard);
  }
  bool IsText(Symbol terminal) const {
    return grammar_.terminals[terminal].kind == Terminal::Kind::kText;
  }

  const Grammar& grammar_;
  const LalrTable& table_;
  Automaton& automaton_;
  std::vector<Symbol> ignored_;
  std::deque<Scanner> scanners_;
  std::vector<std::array<ScannerId, 2>> by_state_;  // [state, newlines]
  absl::flat_hash_map<std::pair<std::vector<Symbol>, Newlines>, ScannerId> by_row_;
  absl::flat_hash_map<std::tuple<Symbol, Newlines, Lexer::Mode>, ScannerId> alone_;
  ByScannerAndGuard<Boundary> after_terminal_;
  ByScannerAndGuard<Boundary> after_ignored_;
  ByScannerAndGuard<std::vector<Symbol>> writable_;
  // The answers once the budget is spent.
  const Boundary no_boundary_;
  const std::vector<Symbol> no_terminals_;
};

}  // namespace lockstep::grammar
