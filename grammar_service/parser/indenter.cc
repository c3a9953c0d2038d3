#include "grammar_service/parser/indenter.h"

#include <algorithm>

namespace lockstep::grammar {

// A block's column is greater than the one outside it, and a bracket's is the same.
LayoutId Indenter::Intern(Layout layout) {
  const auto [entry, is_new] = ids_.try_emplace({layout.outer, layout.column}, layouts_.size());
  if (is_new) {
    budget_.Allocate(4 * sizeof(layout));
    layouts_.push_back(layout);
  }
  return entry->second;
}

LayoutId Indenter::After(LayoutId layout, Symbol terminal) {
  if (!grammar_.indentation) return layout;
  const int bracket_step = grammar_.terminals[terminal].bracket_step;
  if (bracket_step > 0) return Intern({layout, ColumnOf(layout), BracketCountOf(layout) + 1});
  if (bracket_step < 0 || terminal == grammar_.indentation->dedent) return layouts_[layout].outer;
  if (terminal == grammar_.indentation->indent) return Intern({layout, ColumnOf(layout) + 1});
  return layout;
}

Stacks Indenter::ShiftAll(const Stacks& stacks, Symbol terminal, LayoutId layout) {
  Stacks all;
  for (const Stack& stack : stacks) {
    for (const Stack& bare : shifter_.Shift(stack, terminal)) {
      Stack shifted = WithLayout(bare, layout);
      const auto same = std::ranges::find(all, shifted->state, &StackNode::state);
      if (same == all.end()) {
        all.push_back(std::move(shifted));
      } else {
        *same = Merge(*same, shifted);
      }
    }
  }
  return all;
}

Stacks Indenter::CloseBlocks(Stacks stacks, LayoutId layout, int32_t column) {
  LayoutId goal = layout;
  while (ColumnOf(goal) > column && budget_.Spend()) goal = layouts_[goal].outer;
  if (ColumnOf(goal) != column) return {};
  while (layout != goal && !stacks.empty()) {
    layout = layouts_[layout].outer;
    stacks = ShiftAll(stacks, grammar_.indentation->dedent, layout);
  }
  return stacks;
}

Stacks Indenter::Shift(const Stack& stack, Symbol terminal) {
  if (!grammar_.indentation) return shifter_.Shift(stack, terminal);
  if (IsPlain(terminal)) return ShiftAll({stack}, terminal, After(stack->layout, terminal));
  if (terminal == grammar_.indentation->indent || NewlinesOf(stack->layout) == Newlines::kIgnored)
    return {};
  NoteBlocksRead();
  return ShiftAll(CloseBlocks({stack}, stack->layout, 0), kEndOfText, kFlatLayout);
}

Stacks Indenter::ShiftLexeme(const Stack& stack, Label label) {
  const std::optional<Indentation>& marks = grammar_.indentation;
  if (!marks || (label != marks->newline && label < kColumnLabel)) return Shift(stack, label);
  NoteBlocksRead();
  const int32_t column = std::max(label - kColumnLabel, 0);
  const LayoutId layout = stack->layout;
  Stacks stacks = Shift(stack, marks->newline);
  if (column <= ColumnOf(layout)) return CloseBlocks(std::move(stacks), layout, column);
  return ShiftAll(stacks, marks->indent, Intern({layout, column}));
}

}  // namespace lockstep::grammar
