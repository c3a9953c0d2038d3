// A deterministic automaton over bytes, built as far as texts reach. Not thread-safe.
//
// A state is a place inside one lexeme. It lists the ways in which the lexeme may end there, and
// stepping it is the way in which the lexeme goes on; the caller keeps both alive. The lexer never
// rewinds. Where the first match counts, an end carries a guard instead: the texts that may follow
// without a preferred match turning up. The next lexeme starts under that guard, and dies with it.
//
// A lexeme can also look for hidden matches: the longest matches that are not the first, such as
// `<=` under /<|<=/. It then holds each candidate twice, once for either rule, and keeps only the
// ends that the first match does not give. Outcomes can so tell when nothing is hidden any more.

#pragma once

#include <cstdint>
#include <deque>
#include <limits>
#include <optional>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "grammar_service/regex/deriver.h"
#include "grammar_service/regex/term_pool.h"

namespace lockstep::grammar {

// The caller's name for a lexeme.
using Label = int32_t;

// A newline that ends in column c > 0 is labelled kColumnLabel + c: see Lexer::CountColumns.
inline constexpr Label kColumnLabel = 1 << 30;

inline constexpr Label kNoLabel = std::numeric_limits<Label>::min();

using LexerState = int32_t;
inline constexpr LexerState kDeadState = 0;

struct LexemeEnd {
  Label label;
  TermId guard;  // Holds all the text after the lexeme, and is never empty.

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
    kLoose,       // What would be the first match if the text stopped there. It leaves no guard.
  };

  static constexpr int32_t kNoTier = -1;

  struct Candidate {
    Label label;
    TermId term;  // Settled.
    // Under kAnyMatch the guard of its ends; otherwise what its lookaheads still ask of the text.
    TermId condition = kAnyText;
    // Set if it competes by length, and not by order. A match in a lower tier wins at any length.
    int32_t tier = kNoTier;
  };

  // A lexeme labelled `from` is labelled `to` if all of it matches `term`. The first one wins.
  // Where hidden matches are looked for, `to` may be kNoLabel, which leaves the match hidden.
  struct Rename {
    Label from;
    Label to;
    TermId term;
  };

  Lexer(TermPool& terms, Deriver& deriver, Budget& budget);

  // From now on a lexeme with this label ends only after a line feed and blanks, and its states
  // count the column: a space as 1, a tab as 8. Call it before Start. Not for kAnyMatch.
  void CountColumns(Label newline);
  // The state with its column set back to 0, for searches, which would otherwise never end.
  LexerState Uncounted(LexerState state) {
    return states_[state].column > 0 ? WithoutColumn(state) : state;
  }
  // The column after more text. Negative once anything but blanks stands in the line.
  static int32_t ColumnAfter(int32_t column, std::string_view text);
  // Negative unless the state is in a newline, after a line feed and blanks.
  int32_t column(LexerState state) const { return states_[state].column; }

  // The state before the first byte. The candidates come in order of preference. To look for
  // hidden matches, list them a second time after that, by rising tier. Not under kAnyMatch.
  LexerState Start(Mode mode, std::span<const Candidate> candidates,
                   std::span<const Rename> renames = {});
  // A start state that dies with `guard`. Under kAnyMatch the guard must be all text or none.
  LexerState Guarded(LexerState start, TermId guard);
  // Under kAnyMatch: a state with the same ends that goes on as these do. None may be empty.
  LexerState WithCandidates(LexerState state, std::span<const Candidate> candidates);
  // A state that cannot go on, and ends as `label`.
  LexerState Finished(Label label);

  // Bytes that lead from one state to another.
  struct Transition {
    ByteSet bytes;
    LexerState next;
  };
  // The one that holds `byte`.
  Transition TransitionOf(LexerState state, uint8_t byte) {
    const State& from = states_[state];
    if (!from.next_bytes.Has(byte)) return {~from.next_bytes, kDeadState};
    for (const Transition& transition : from.transitions) {
      if (transition.bytes.Has(byte)) return transition;
    }
    return AddTransition(state, byte);
  }
  LexerState Step(LexerState state, uint8_t byte) { return TransitionOf(state, byte).next; }
  LexerState Step(LexerState state, std::string_view bytes);
  // As Step, without making room to remember it: for searches that pass a state once.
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

  // Equal, across lexers too, for states that go on alike but for the names of their labels.
  Fingerprint Structure(LexerState state) const;

 private:
  static constexpr int32_t kNoColumn = -1;

  struct State {
    Mode mode = Mode::kAnyMatch;
    int32_t column = kNoColumn;
    TermId guard = kAnyText;
    absl::InlinedVector<Candidate, 1> candidates;  // With what is left of their terms.
    absl::InlinedVector<LexemeEnd, 1> ends;
    std::vector<Rename> renames;
    ByteSet next_bytes;
    absl::InlinedVector<Transition, 1> transitions;  // Those that were asked for.
  };

  LexerState Intern(State state);
  // Bytes that lead where `byte` does, which is one of the state's next bytes.
  ByteSet EquivalentBytes(const State& from, uint8_t byte) const;
  Transition AddTransition(LexerState state, uint8_t byte);
  LexerState WithoutColumn(LexerState state);
  void CountColumn(int32_t old_column, uint8_t byte, State& state) const;
  void AddAnyMatches(std::span<const Candidate> candidates, State& state);
  void AddPreferredMatches(std::span<const Candidate> candidates, int previous_byte, State& state);
  void AddFirstMatches(std::span<const Candidate> candidates, int previous_byte, State& state);
  void AddFirstMatchEnd(Label label, TermId condition, State& state);
  // The state holds the ends of the first match, and is left with the hidden ones in their place.
  void AddHiddenMatches(std::span<const Candidate> candidates, int previous_byte, State& state);
  // False only if no match can be hidden from here on. `rests` have just taken a byte.
  bool MayHideMatch(std::span<const Candidate> rests, std::span<const Rename> renames) const;
  void AddHiddenEnd(LexemeEnd end, std::span<const LexemeEnd> first_ends, State& state);
  // The texts with which none of the candidates comes to a match.
  TermId Unmatched(std::span<const Candidate> candidates);

  TermPool& terms_;
  Deriver& deriver_;
  Budget& budget_;
  std::optional<Label> newline_;
  std::deque<State> states_;
  absl::flat_hash_map<Fingerprint, LexerState> ids_;
};

}  // namespace lockstep::grammar
