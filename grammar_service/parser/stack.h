// The parser's graph-structured stack, as in GLR parsers. A node represents every parser stack that
// is a path from it down to the bottom, so stacks that fork share their lower part and stacks that
// reach the same state share their top.
//
// Nodes are reference-counted, so copying a stack copies a pointer. Any thread may destroy a stack,
// but only the thread that is using its recognizer may read it.

#pragma once

#include <cstdint>
#include <memory>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "grammar_service/parser/lalr_table.h"
#include "grammar_service/regex/fingerprint.h"

namespace lockstep::grammar {

// A schema's state at one stack node: see FrameRules.
using FrameId = int32_t;
inline constexpr FrameId kNoFrame = -1;

// The open blocks and brackets: see Indenter.
using LayoutId = int32_t;
inline constexpr LayoutId kFlatLayout = 0;

struct StackNode;
using Stack = std::shared_ptr<const StackNode>;
using Stacks = absl::InlinedVector<Stack, 1>;

struct StackNode {
  // Caches the result of a long run of reductions through this node, so that a right-recursive list
  // is not walked again for each mask.
  struct Shortcut {
    ParserState above;  // The state on top of this node.
    Symbol lookahead;
    Stack base;  // Lies below this node.
    ParserState above_base;
  };

  StackNode() = default;
  StackNode(const StackNode&) = delete;
  StackNode& operator=(const StackNode&) = delete;
  // Does not recurse, so a deep parser stack cannot overflow the thread's stack.
  ~StackNode();

  // Sets the fingerprint from the state, the frame, the layout and the parents.
  void Seal();

  ParserState state = kFirstParserState;
  FrameId frame = kNoFrame;
  LayoutId layout = kFlatLayout;  // Only that of the top node counts.
  int64_t height = 0;             // One more than the first parent's.
  Fingerprint fingerprint;        // Equal only for nodes that stand for the same stacks.
  // Hidden left recursion creates cycles. So the nodes of one GLR step are allocated together, and
  // point to each other without ownership. Use Owned() to keep a parent alive.
  Stacks parents;
  mutable std::vector<Shortcut> shortcuts;
  // A cache for SchemaCompleter, or -1. It depends only on the nodes below.
  mutable int32_t completion_costs_id = -1;
};

// A parent of `child`, as a pointer that keeps it alive.
inline Stack Owned(const Stack& child, const Stack& parent) {
  return parent.use_count() > 0 ? parent : Stack(child, parent.get());
}

// `parent` is null for the bottom node.
Stack Push(Stack parent, ParserState state, FrameId frame = kNoFrame);

// The same stacks, with another layout on top.
Stack WithLayout(const Stack& stack, LayoutId layout);

// Returns a node that represents the stacks of both. Their top states, frames and layouts must be
// equal.
Stack Merge(const Stack& first, const Stack& second);

}  // namespace lockstep::grammar
