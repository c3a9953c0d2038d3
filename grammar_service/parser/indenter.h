// Wraps Shifter to insert the indent and dedent terminals of a grammar with Indentation. The open
// blocks and brackets form a "layout", whose id is kept in the stack's top node. For other grammars
// it just forwards to Shifter. Not thread-safe.

#pragma once

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "grammar_service/parser/contextual_lexer.h"
#include "grammar_service/parser/shifter.h"

namespace lockstep::grammar {

class Indenter {
 public:
  // All must outlive the indenter.
  Indenter(const Grammar& grammar, Shifter& shifter, Budget& budget)
      : grammar_(grammar), shifter_(shifter), budget_(budget) {}

  // Shifts one terminal. An indent cannot be shifted this way. A dedent is treated as the end of
  // the text, which closes all blocks.
  Stacks Shift(const Stack& stack, Symbol terminal);
  bool CanShift(const Stack& stack, Symbol terminal) {
    return IsPlain(terminal) ? shifter_.CanShift(stack, terminal) : !Shift(stack, terminal).empty();
  }
  // Shifts a lexeme's terminal. After a newline, it also shifts the indent or dedents that the
  // column calls for.
  Stacks ShiftLexeme(const Stack& stack, Label label);

  // The layout after a terminal. An indent goes one column further in.
  LayoutId After(LayoutId layout, Symbol terminal);
  int32_t ColumnOf(LayoutId layout) const { return layouts_[layout].column; }
  Newlines NewlinesOf(LayoutId layout) const {
    return BracketCountOf(layout) > 0 ? Newlines::kIgnored : Newlines::kCount;
  }

  // A result for a stack depends on how many brackets are open, but seldom on the open blocks. If
  // this count is the same after it as before, it does not.
  int64_t block_read_count() const { return block_read_count_; }
  void NoteBlocksRead() { ++block_read_count_; }
  int32_t BracketCountOf(LayoutId layout) const { return layouts_[layout].bracket_count; }

 private:
  // The innermost open block or bracket.
  struct Layout {
    LayoutId outer = kFlatLayout;
    int32_t column = 0;
    int32_t bracket_count = 0;
  };

  bool IsPlain(Symbol terminal) const {
    return !grammar_.indentation || (terminal != kEndOfText && grammar_.terminals[terminal].kind !=
                                                                   Terminal::Kind::kBlockMark);
  }
  LayoutId Intern(Layout layout);
  Stacks ShiftAll(const Stacks& stacks, Symbol terminal, LayoutId layout);
  // Shifts dedents down to `column`. Returns no stacks if no open block starts in that column.
  Stacks CloseBlocks(Stacks stacks, LayoutId layout, int32_t column);

  const Grammar& grammar_;
  Shifter& shifter_;
  Budget& budget_;
  int64_t block_read_count_ = 0;
  std::vector<Layout> layouts_ = {{}};
  absl::flat_hash_map<std::pair<LayoutId, int32_t>, LayoutId> ids_;  // By outer and column.
};

}  // namespace lockstep::grammar
