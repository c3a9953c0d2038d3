#include "grammar_service/parser/block_ends.h"

#include <algorithm>
#include <deque>
#include <tuple>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace lockstep::grammar {
namespace {

using Shifts = std::vector<CompletionPlanner::Shift>;

bool EndsLine(const Indentation& marks, Symbol terminal) {
  return terminal == marks.newline || terminal == marks.dedent;
}

// Returns the index of the first dedent from `from` on that cannot be written, or shifts.size().
size_t FindStrayDedent(const Indentation& marks, Symbol first, const Shifts& shifts, size_t from) {
  size_t end = shifts.size();
  while (end > 0 &&
         (shifts[end - 1].terminal == kEndOfText || shifts[end - 1].terminal == marks.dedent)) {
    --end;
  }
  for (size_t i = from; i < end; ++i) {
    if (shifts[i].terminal == marks.dedent &&
        !EndsLine(marks, i == 0 ? first : shifts[i - 1].terminal)) {
      return i;
    }
  }
  return shifts.size();
}

// Appends the fewest terminals that end the line and then the block. Returns the stack after them,
// or null.
Stack CloseBlock(Recognizer& recognizer, const Stack& stack, Shifts& shifts) {
  struct Way {
    Stack stack;
    Shifts shifts;
    int open_count;
  };
  const Indentation& marks = *recognizer.grammar().indentation;
  absl::flat_hash_set<std::tuple<ParserState, int64_t, int>> seen;
  for (std::deque<Way> ways = {{stack, {}, 1}}; !ways.empty(); ways.pop_front()) {
    const Way& way = ways.front();
    if (way.open_count == 0) {
      shifts.insert(shifts.end(), way.shifts.begin(), way.shifts.end());
      return way.stack;
    }
    const bool may_close = !way.shifts.empty() && EndsLine(marks, way.shifts.back().terminal);
    for (const Symbol terminal : recognizer.table()[way.stack->state].row) {
      if (!recognizer.budget().Spend(1 + way.shifts.size())) return nullptr;
      if (terminal == marks.dedent && !may_close) continue;
      const int open_count =
          way.open_count + (terminal == marks.indent ? 1 : 0) - (terminal == marks.dedent ? 1 : 0);
      for (const Stack& next : recognizer.shifter().Shift(way.stack, terminal)) {
        if (!seen.emplace(next->state, next->height, open_count).second) continue;
        ways.push_back({next, way.shifts, open_count});
        ways.back().shifts.push_back({terminal, next->state});
      }
    }
  }
  return nullptr;
}

}  // namespace

void EndBlocksWithLines(Recognizer& recognizer, CompletionPlanner& planner, Stack stack,
                        Symbol last, std::vector<CompletionPlanner::Shift>& shifts) {
  const Indentation& marks = *recognizer.grammar().indentation;
  for (size_t taken_count = 0; !recognizer.budget().spent();) {
    const size_t stray = FindStrayDedent(marks, last, shifts, taken_count);
    if (stray == shifts.size()) return;
    for (; taken_count < stray && stack != nullptr; ++taken_count) {
      const Stacks next = recognizer.shifter().Shift(stack, shifts[taken_count].terminal);
      const auto planned = std::ranges::find(next, shifts[taken_count].state, &StackNode::state);
      stack = planned == next.end() ? nullptr : *planned;
    }
    shifts.resize(stray);
    if (stack != nullptr) stack = CloseBlock(recognizer, stack, shifts);
    if (stack == nullptr) {
      recognizer.budget().Fail(absl::InternalError("a block cannot be closed"));
      break;
    }
    taken_count = shifts.size();
    const CompletionPlanner::Seed seed = {stack, 0, 0};
    const Shifts rest = planner.Find({&seed, 1}).shifts;
    shifts.insert(shifts.end(), rest.begin(), rest.end());
  }
  shifts.clear();
}

}  // namespace lockstep::grammar
