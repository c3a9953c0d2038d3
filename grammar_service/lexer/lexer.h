// A DFA over bytes that matches one lexeme against a list of candidate terminals. States are built
// lazily from the derivatives of the candidates' terms, and equal states share one id. Not
// thread-safe.
//
// A state lists the ways in which the lexeme may end at this point, and can also be stepped to
// continue the lexeme. The caller follows both possibilities, because the lexer never backtracks.
//
// Where only the first match counts, whether a lexeme really ends can depend on the bytes after it.
// Each end therefore carries a guard: a term that all the following text must match. For NAME:
// /[a-z]+/, the end after `ab` has the guard "does not start with a letter". The next lexeme starts
// under that guard, and dies if the guard fails.
//
// A state can also look for hidden matches: longest matches that a backtracking matcher would not
// find first, such as `<=` under /<|<=/. It then holds each candidate twice, once for each rule,
// and keeps only the ends that the first match does not give. ReachableEnds can then tell when no
// hidden match is possible any more.

#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "grammar_service/regex/deriver.h"
#include "grammar_service/regex/fingerprint_map.h"
#include "grammar_service/regex/stable_vector.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

// Identifies a candidate. The caller chooses it; usually it is the terminal's symbol.
using Label = int32_t;

// A newline that ends in column c > 0 is labelled kColumnLabel + c: see Lexer::CountColumns.
inline constexpr Label kColumnLabel = 1 << 30;

inline constexpr Label kNoLabel = std::numeric_limits<Label>::min();

using LexerState = int32_t;
inline constexpr LexerState kDeadState = 0;

struct LexemeEnd {
  Label label;
  TermId guard;  // All the text after the lexeme must match this. Some text always does.

  auto operator<=>(const LexemeEnd&) const = default;

  template <typename Hash>
  friend Hash AbslHashValue(Hash hash, const LexemeEnd& end) {
    return Hash::combine(std::move(hash), end.label, end.guard);
  }
};

class Lexer {
 public:
  enum class Mode : uint8_t {
    kAnyMatch,    // Every match of every candidate ends the lexeme.
    kFirstMatch,  // Only the match that a backtracking matcher finds first.
    kLoose,       // The first match if the text stopped there. Its ends have no guard.
  };

  static constexpr int32_t kNoTier = -1;

  struct Candidate {
    Label label;
    TermId term;  // Resolved: see Deriver.
    // Under kAnyMatch, the guard of its ends. Otherwise, what its pending lookaheads require of the
    // remaining text.
    TermId condition = kAnyText;
    // Set if it competes by length, and not by order. A match in a lower tier wins at any length.
    int32_t tier = kNoTier;
  };

  // Turns an identifier into a keyword: a lexeme labelled `from` is labelled `to` if all of it
  // matches `term`. The first rename that applies wins. For hidden matches, `to` may be kNoLabel,
  // which discards the match.
  struct Rename {
    Label from;
    Label to;
    TermId term;
  };

  Lexer(TermPool& terms, Deriver& deriver, Budget& budget);

  // From now on a lexeme with this label ends only after a line feed and blanks, and its states
  // count the column: a space as 1, a tab as 8. Call it before Start. Not for kAnyMatch.
  void CountColumns(Label newline);
  // Returns the state with its column reset to 0. Searches use it to keep the set of states finite.
  LexerState Uncounted(LexerState state) {
    return states_[state].column > 0 ? WithoutColumn(state) : state;
  }
  // The column after more text. Negative once anything but blanks stands in the line.
  static int32_t ColumnAfter(int32_t column, std::string_view text);
  // Negative unless the state is in a newline, after a line feed and blanks.
  int32_t column(LexerState state) const { return states_[state].column; }

  // Returns the state before the first byte. The candidates come in order of preference. To look
  // for hidden matches, list them a second time after that, by ascending tier. Hidden matches are
  // not supported under kAnyMatch.
  LexerState Start(Mode mode, std::span<const Candidate> candidates,
                   std::span<const Rename> renames = {});
  // Returns a start state that dies when `guard` fails. Under kAnyMatch, the guard must be kAnyText
  // or allow no further byte.
  LexerState Guarded(LexerState start, TermId guard);
  // Only for kAnyMatch: returns a state with the same ends but these candidates, each of which must
  // match some text.
  LexerState WithCandidates(LexerState state, std::span<const Candidate> candidates);
  // Returns the state without the candidates and the ends that have this label.
  LexerState Without(LexerState state, Label label);
  // A state that cannot go on, and ends as `label`.
  LexerState Finished(Label label);

  // Bytes that lead from one state to another.
  struct Transition {
    ByteSet bytes;
    LexerState next;
  };
  // Returns the transition that `byte` takes.
  Transition TransitionOf(LexerState state, uint8_t byte) {
    const State& from = states_[state];
    if (!from.next_bytes.Has(byte)) return {~from.next_bytes, kDeadState};
    for (const Transition& transition : from.transitions) {
      if (transition.bytes.Has(byte)) return transition;
    }
    return AddTransition(state, byte);
  }
  LexerState Step(LexerState state, uint8_t byte) {
    const State& from = states_[state];
    for (const Transition& transition : from.transitions) {
      if (transition.bytes.Has(byte)) return transition.next;
    }
    return from.next_bytes.Has(byte) ? AddTransition(state, byte).next : kDeadState;
  }
  LexerState Step(LexerState state, std::string_view bytes);
  // Under kAnyMatch: steps over the first byte, and perhaps more, up to where the lexeme may end.
  // It removes them from `bytes`. A text seldom passes through a literal twice, so the states
  // within one are not made.
  LexerState StepWithinLexeme(LexerState state, std::string_view& bytes);
  // Like Step, but does not store the transition. It is for searches that visit a state once.
  LexerState Compute(LexerState state, uint8_t byte);

  // Under kFirstMatch or kLoose: a few bytes that lead to every state that any byte leads to.
  std::vector<uint8_t> DistinctBytes(LexerState state);

  // Spans and references last as long as the lexer.
  Mode mode(LexerState state) const { return states_[state].mode; }
  std::span<const LexemeEnd> ends(LexerState state) const { return states_[state].ends; }
  std::span<const Candidate> candidates(LexerState state) const {
    return states_[state].candidates;
  }
  // Any other byte leads to kDeadState. Under kAnyMatch every other state can reach an end.
  const ByteSet& next_bytes(LexerState state) const { return states_[state].next_bytes; }

  // Those of the next bytes that the state's guard allows.
  ByteSet GuardedNextBytes(LexerState state) {
    return next_bytes(state) & deriver_.NextBytes(states_[state].guard);
  }

  // A fingerprint that is equal, even across lexers, for states that behave alike apart from the
  // values of their labels. It is the key of the lexeme cache: see LexemeTokens.
  Fingerprint Structure(LexerState state) const;

 private:
  static constexpr int32_t kNoColumn = -1;

  struct State {
    Mode mode = Mode::kAnyMatch;
    int32_t column = kNoColumn;
    TermId guard = kAnyText;
    absl::InlinedVector<Candidate, 1> candidates;  // Each holds the derivative of its term.
    absl::InlinedVector<LexemeEnd, 1> ends;
    std::vector<Rename> renames;
    ByteSet next_bytes;
    absl::InlinedVector<Transition, 1> transitions;  // Only those computed so far.
  };

  LexerState Intern(State state);
  // Returns bytes that lead to the same state as `byte`, which must be one of the next bytes.
  ByteSet EquivalentBytes(const State& from, uint8_t byte) const;
  Transition AddTransition(LexerState state, uint8_t byte);
  LexerState WithoutColumn(LexerState state);
  void CountColumn(int32_t old_column, uint8_t byte, State& state) const;
  void AddAnyMatches(std::span<const Candidate> candidates, State& state);
  void AddPreferredMatches(std::span<const Candidate> candidates, int previous_byte, State& state);
  void AddFirstMatches(std::span<const Candidate> candidates, int previous_byte, State& state);
  void AddFirstMatchEnd(Label label, TermId condition, State& state);
  // On entry `state` holds the ends of the first match. They are replaced by the hidden ends.
  void AddHiddenMatches(std::span<const Candidate> candidates, int previous_byte, State& state);
  // Returns false only if no hidden match is possible from here on. `rests` are the candidates
  // after the latest byte.
  bool MayHideMatch(std::span<const Candidate> rests, std::span<const Rename> renames) const;
  void AddHiddenEnd(LexemeEnd end, std::span<const LexemeEnd> first_ends, State& state);
  // Returns the continuations on which none of the candidates matches.
  TermId Unmatched(std::span<const Candidate> candidates);

  TermPool& terms_;
  Deriver& deriver_;
  Budget& budget_;
  std::optional<Label> newline_;
  StableVector<State> states_;
  FingerprintMap<LexerState> ids_;
};

}  // namespace lockstep::grammar
