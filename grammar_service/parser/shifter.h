// Takes a terminal onto a stack: all the reductions that lead to its shift, and the shift. A
// conflict is followed every way, and no fork is dropped. Not thread-safe.

#pragma once

#include <cstdint>
#include <limits>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/parser/frame_rules.h"
#include "grammar_service/parser/lalr_table.h"
#include "grammar_service/parser/stack.h"

namespace lockstep::grammar {

class Shifter {
 public:
  Shifter(const LalrTable& table, Budget& budget) : table_(table), budget_(budget) {}

  // One stack for each new top state. None means that the terminal cannot stand here.
  Stacks Shift(const Stack& stack, Symbol terminal);
  // For a framed grammar with that table: shifts, then reduces as far as no lookahead is needed.
  Stack ShiftFramed(const Stack& stack, FrameRules::Move move, FrameRules& frames,
                    const LalrTable& table);
  // The stack on which the framed nodes at the top of `stack` lie.
  Stack BelowFrames(const Stack& stack);

  // Drops what Shift remembers, and starts lowest_height_read() anew.
  void ClearCache();
  // No result since Forget depends on a node below this height.
  int64_t lowest_height_read() const { return lowest_height_read_; }

 private:
  class GlrStep;

  // Gives up at a conflict or a node with several parents.
  std::optional<Stacks> ShiftDeterministic(const Stack& stack, Symbol terminal);
  void NoteRead(const StackNode& child, const StackNode& parent) {
    lowest_height_read_ = std::min({lowest_height_read_, child.height - 1, parent.height});
  }

  const LalrTable& table_;
  Budget& budget_;
  absl::flat_hash_map<std::pair<Fingerprint, Symbol>, Stacks> shifted_;
  int64_t lowest_height_read_ = std::numeric_limits<int64_t>::max();
};

}  // namespace lockstep::grammar
