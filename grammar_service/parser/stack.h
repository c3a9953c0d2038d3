// The graph-structured stack. A node stands for every parser stack that is a path down from it.
// Nodes are shared, so copying a stack copies a pointer. Any thread may drop a stack; reading one
// is for the holder of its recognizer.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "grammar_service/parser/lalr_table.h"
#include "grammar_service/regex/fingerprint.h"

namespace lockstep::grammar {

// What a schema knows at one place of the stack: see FrameRules.
using FrameId = int32_t;
inline constexpr FrameId kNoFrame = -1;

// The open blocks and brackets: see Indenter.
using LayoutId = int32_t;
inline constexpr LayoutId kFlatLayout = 0;

struct StackNode;
using Stack = std::shared_ptr<const StackNode>;
using Stacks = absl::InlinedVector<Stack, 1>;

struct StackNode {
  // Where a long run of reductions through this node comes out, so that a right-recursive list is
  // not walked again for each mask.
  struct Shortcut {
    ParserState above;  // The state on top of this node.
    Symbol lookahead;
    Stack base;  // Lies below this node.
    ParserState above_base;
  };

  StackNode() = default;
  StackNode(const StackNode&) = delete;
  StackNode& operator=(const StackNode&) = delete;
  // Takes a constant amount of the thread's stack, however deep the parser's is.
  ~StackNode();

  // Sets the fingerprint from the state, the frame, the layout and the parents.
  void Seal();

  ParserState state = kFirstParserState;
  FrameId frame = kNoFrame;
  LayoutId layout = kFlatLayout;  // Only that of the top node counts.
  int64_t height = 0;             // One more than the first parent's.
  Fingerprint fingerprint;        // Equal only for nodes that stand for the same stacks.
  // Hidden left recursion makes cycles. So the nodes of one forking step are allocated together and
  // point to each other without owning: hold on to a parent through Owned().
  Stacks parents;
  mutable std::vector<Shortcut> shortcuts;
  mutable int32_t completion_costs_id =
      -1;  // For FrameRules, which may keep what it found out about the nodes below.
};

// A parent of `child`, as a pointer that keeps it alive.
inline Stack Owned(const Stack& child, const Stack& parent) {
  return parent.use_count() > 0 ? parent : Stack(child, parent.get());
}

// `parent` is null for the bottom node.
Stack Push(Stack parent, ParserState state, FrameId frame = kNoFrame);

// The same stacks, with another layout on top.
Stack WithLayout(const Stack& stack, LayoutId layout);

// The stacks of both. Their top states, frames and layouts must be equal.
Stack Merge(const Stack& first, const Stack& second);

}  // namespace lockstep::grammar
