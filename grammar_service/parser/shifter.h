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
#include <tuple>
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
  // Whether Shift would return a stack. It usually makes no stack node.
  bool CanShift(const Stack& stack, Symbol terminal);
  // Shifts a terminal of a schema's framed grammar, then makes all reductions that need no
  // lookahead.
  Stack ShiftFramed(const Stack& stack, FrameRules::Move move, FrameRules& frames,
                    const LalrTable& table);
  // Returns the stack below the nodes of the current schema's value.
  Stack BelowFrames(const Stack& stack);

  // Clears the memoized results, and resets lowest_height_read().
  void ClearCache();
  // No result since ClearCache depends on a stack node below this height. StackMemo relies on it.
  int64_t lowest_height_read() const { return lowest_height_read_; }
  // For a caller that uses a result from a cache of its own.
  void NoteRead(int64_t height) { lowest_height_read_ = std::min(lowest_height_read_, height); }
  void NoteRead(const StackNode& child, const StackNode& parent) {
    NoteRead(HeightOfRead(child, parent));
  }
  // A merged node's parents may be as high as it is, but reading one must still count as deeper.
  static int64_t HeightOfRead(const StackNode& child, const StackNode& parent) {
    return std::min(child.height - 1, parent.height);
  }
  // Runs `work`, and returns the lowest height that it alone has read.
  template <typename Work>
  int64_t HeightReadBy(Work work) {
    const int64_t earlier = std::exchange(lowest_height_read_, std::numeric_limits<int64_t>::max());
    work();
    const int64_t own = lowest_height_read_;
    NoteRead(earlier);
    return own;
  }

 private:
  class GlrStep;

  // By stack, its height and terminal: a result, and the lowest height that finding it read. Equal
  // stacks that were merged in another order may have different heights.
  struct MemoKey {
    bool operator==(const MemoKey&) const = default;
    template <typename Hash>
    friend Hash AbslHashValue(Hash hash, const MemoKey& key) {
      return Hash::combine(std::move(hash), key.stack.low + key.terminal);
    }

    Fingerprint stack;
    int64_t height;
    Symbol terminal;
  };
  template <typename Result>
  using Memo = absl::flat_hash_map<MemoKey, std::pair<Result, int64_t>>;

  template <typename Result, typename Find>
  Result Memoized(Memo<Result>& memo, const Stack& stack, Symbol terminal, Find find);

  // A stack whose top states have not been made into nodes yet.
  struct LooseStack {
    Stack base;
    absl::InlinedVector<ParserState, 8> above;  // The last is kNoParserState if the shift failed.
  };

  // Returns nothing if it meets a conflict or a node with several parents.
  std::optional<LooseStack> ShiftDeterministic(const Stack& stack, Symbol terminal);

  const LalrTable& table_;
  Budget& budget_;
  Memo<Stacks> shifted_;
  Memo<bool> can_shift_;
  int64_t lowest_height_read_ = std::numeric_limits<int64_t>::max();
};

}  // namespace lockstep::grammar
