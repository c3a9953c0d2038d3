// Chooses the lexer states in which the next lexeme starts, from the parser's top state and the
// previous lexeme's guard. As in Lark's contextual lexer, the candidates are the terminals for
// which that parser state has an action, plus the ignored terminals. Not thread-safe.
//
// Lark's lexing rule can make a terminal that the parser expects impossible to write. With `start:
// A A` and `A: /a+/`, the first A takes every `a`. That would be a dead end, so there the rule is
// relaxed: the terminal is also lexed alone, without its competitors and, if necessary, without the
// guard. The invariant is that any terminal which the parser can shift can be written, unless it
// would complete Grammar::kept_out_text.
//
// Where longest matches count too, a second lexeme starts beside the first and yields only the
// hidden matches (see Lexer). It does not affect what is relaxed, so it only adds texts.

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

// Identifies a scanner: a set of candidate terminals, with their start states.
using ScannerId = int32_t;

// Labels that are not terminals.
inline constexpr Label kIgnoredLabel = -1;
inline constexpr Label kShiftedLabel = -2;  // Not text: a terminal has just been shifted.

// What a grammar with Indentation makes of a newline. Between brackets it is ignored.
enum class Newlines : bool { kCount, kIgnored };

class ContextualLexer {
 public:
  struct Start {
    ScannerId scanner;
    LexerState state;
    Symbol relaxed = kEndOfText;  // If the start is relaxed, the one terminal that it is for.
  };

  // What can follow at a boundary between two lexemes.
  struct Boundary {
    std::vector<Start> starts;
    // Whether the end, a special token or a schema's value may follow.
    bool may_leave_text = false;
    std::vector<Symbol> relaxed;
  };

  ContextualLexer(const Grammar& grammar, const LalrTable& table, Automaton& automaton);

  ScannerId Of(ParserState state, Newlines newlines = Newlines::kCount);
  // Returns the start state for the scanner's hidden matches, or kDeadState if there are none.
  LexerState HiddenStartOf(ScannerId scanner) const;
  // Returns the start state for the first match. `scanner` must be a result of Of.
  LexerState FirstStartOf(ScannerId scanner) const { return scanners_[scanner].starts[0]; }

  // References last as long as this object.
  const Boundary& AfterTerminal(ScannerId scanner, TermId guard);
  const Boundary& AfterIgnored(ScannerId scanner, TermId guard);
  // Returns the terminals that can be written under `guard` without relaxing it, perhaps after
  // ignored text, in ascending order.
  const std::vector<Symbol>& Writable(ScannerId scanner, TermId guard);
  // A superset of the bytes that can follow a lexeme with this end, on any stack.
  ByteSet NextBytesAfter(LexemeEnd end);

 private:
  struct Scanner {
    std::vector<Symbol> terminals;
    std::vector<LexerState> starts;
    std::vector<LexerState> starts_after_word;  // Only if the grammar marks words.
    Newlines newlines = Newlines::kCount;
    std::optional<ScannerId> without_hidden;  // Set if some starts look for hidden matches.
  };
  // The terminals that compete for one lexeme.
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
  // Returns the candidates as they start after a word character, which matters to a leading `\b`.
  CandidateSet AfterWord(CandidateSet candidate_set);
  bool HasWordMark(TermId guard);
  LexerState StartHidden(Lexer::Mode mode, const CandidateSet& candidate_set, const ByteSet& bytes);
  CandidateSet CandidatesOf(const std::vector<Symbol>& row, const std::vector<Symbol>& ignored,
                            Newlines newlines);
  // The ignored terminals that may stand before one of these.
  std::vector<Symbol> IgnoredBefore(std::span<const Symbol> terminals, int last_scope) const;
  // The scope of the terminal whose shift led to the state.
  int LastScopeOf(ParserState state) const;
  // The part of a guard that is for Grammar::kept_out_text, or kNoText if that text does not
  // concern the terminal.
  TermId KeptOutPart(TermId guard, Symbol terminal);
  void LetShortestLazyMatchWin(CandidateSet& candidate_set);
  ScannerId AloneFor(Symbol terminal, Newlines newlines, Lexer::Mode mode);
  // The top states that a stack can have after a lexeme of the terminal.
  std::vector<ParserState> StatesAfter(Symbol terminal) const;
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
  absl::flat_hash_map<std::tuple<std::vector<Symbol>, Newlines, int>, ScannerId> by_row_;
  absl::flat_hash_map<std::tuple<Symbol, Newlines, Lexer::Mode>, ScannerId> alone_;
  ByScannerAndGuard<Boundary> after_terminal_;
  ByScannerAndGuard<Boundary> after_ignored_;
  ByScannerAndGuard<std::vector<Symbol>> writable_;
  absl::flat_hash_map<LexemeEnd, ByteSet> next_bytes_;
  // These are returned once the budget is spent.
  const Boundary no_boundary_;
  const std::vector<Symbol> no_terminals_;
};

}  // namespace lockstep::grammar
