// Finds every end that a lexer state can still reach. Not thread-safe.

#pragma once

#include <cstdint>
#include <deque>
#include <span>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/lexer/lexer.h"

namespace lockstep::grammar {

class ReachableEnds {
 public:
  // Equal sets have equal ids.
  using SetId = int32_t;
  static constexpr SetId kNone = 0;

  ReachableEnds(Lexer& lexer, Budget& budget);

  // The ends of `state` itself and of all the states after it. Newlines have no column here.
  SetId Of(LexerState state);
  // Sorted. Lasts as long as this object.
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
  absl::flat_hash_map<Fingerprint, SetId> ids_;
};

}  // namespace lockstep::grammar
