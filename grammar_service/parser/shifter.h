// Feeds one terminal to the parser: performs all the reductions that lead to its shift, and then
// the shift. Not thread-safe.
//
// The usual case is deterministic, and runs as a plain LR parser. At a conflict, or a stack node
// with several parents, it switches to Tomita's GLR algorithm, which follows every action. No fork
// is ever pruned, since that could forbid a valid token. Results are memoized until ClearCache.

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

  // Returns one stack for each new top state, or none if the terminal is not allowed here.
  Stacks Shift(const Stack& stack, Symbol terminal);
  // Shifts a terminal of a schema's framed grammar, then makes all reductions that need no
  // lookahead.
  Stack ShiftFramed(const Stack& stack, FrameRules::Move move, FrameRules& frames,
                    const LalrTable& table);
  // Returns the stack below the nodes of the current schema's value.
  Stack BelowFrames(const Stack& stack);

  // Clears the memoized results, and resets lowest_height_read().
  void ClearCache();
  // No result since ClearCache depends on a stack node below this height. MaskMemo relies on it.
  int64_t lowest_height_read() const { return lowest_height_read_; }

 private:
  class GlrStep;

  // Returns nothing if it meets a conflict or a node with several parents.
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
