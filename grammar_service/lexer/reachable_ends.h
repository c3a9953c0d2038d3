// Finds every way in which a lexeme can still end from a given lexer state. Not thread-safe.
//
// This is how dead ends are avoided: a byte is allowed only if the parser can shift one of the
// terminals that remain reachable after it. With the terminals INT and FLOAT, for example, both are
// reachable after `1`, but only FLOAT after `1.`.
//
// Under Lexer::Mode::kAnyMatch, the answer is just the state's ends and remaining candidates.
// Otherwise all the states after it are explored, and their ends are propagated backwards to a
// fixed point.

#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "grammar_service/lexer/lexer.h"
#include "grammar_service/regex/fingerprint_map.h"

namespace lockstep::grammar {

class ReachableEnds {
 public:
  // Equal sets have equal ids.
  using SetId = int32_t;
  static constexpr SetId kNone = 0;

  ReachableEnds(Lexer& lexer, Budget& budget);

  // Returns the ends of `state` and of all states reachable from it. Newlines have no column here.
  SetId Of(LexerState state);
  // The result is sorted, and valid for as long as this object.
  std::span<const LexemeEnd> Members(SetId set) const { return sets_[set]; }

 private:
  static constexpr SetId kUnknown = -1;

  SetId Known(LexerState state) const;
  void Remember(LexerState state, SetId set);
  SetId Intern(std::vector<LexemeEnd> ends);
  SetId Unite(SetId first, SetId second);
  void Explore(LexerState start);

  Lexer& lexer_;
  Budget& budget_;
  std::vector<SetId> set_of_state_;
  std::deque<std::vector<LexemeEnd>> sets_;
  FingerprintMap<SetId> ids_;
};

}  // namespace lockstep::grammar
