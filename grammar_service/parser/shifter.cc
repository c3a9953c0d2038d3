#include "grammar_service/parser/shifter.h"

#include <algorithm>
#include <deque>
#include <tuple>
#include <vector>

#include "absl/container/flat_hash_set.h"

namespace lockstep::grammar {
namespace {

using Reduction = LalrTable::Reduction;

// More reductions than this that pop no old node may be a cycle of empty or unit rules.
constexpr int kMaxReductionsInPlace = 256;
constexpr size_t kShortcutSpacing = 16;

// A node below some stack that keeps it alive. Unlike a Stack, it costs no atomic operation.
struct NodeRef {
  void MoveTo(const Stack& lower) {
    if (lower.use_count() > 0) owner = &lower;
    node = lower.get();
  }
  Stack Owned() const { return {*owner, node}; }

  const Stack* owner;
  const StackNode* node;
};

// The existing nodes that a run of reductions exposed, each with the state then pushed on it.
using Trail = absl::InlinedVector<std::pair<NodeRef, ParserState>, 8>;

void LeaveShortcuts(const Trail& trail, Symbol lookahead) {
  if (trail.size() < kShortcutSpacing) return;
  // An owner may lie in a list of shortcuts, which adding one can move.
  std::vector<Stack> nodes;
  for (size_t i = 0; i + kShortcutSpacing <= trail.size(); i += kShortcutSpacing)
    nodes.push_back(trail[i].first.Owned());
  const Stack base = trail.back().first.Owned();
  for (size_t i = 0; i < nodes.size(); ++i) {
    const bool would_own_itself = !base.owner_before(nodes[i]) && !nodes[i].owner_before(base);
    if (would_own_itself) continue;
    nodes[i]->shortcuts.push_back(
        {trail[i * kShortcutSpacing].second, lookahead, base, trail.back().second});
  }
}

}  // namespace

// Tomita's algorithm for one stack and one terminal. The reductions make one new node for each
// state, however many ways lead there.
class Shifter::GlrStep {
 public:
  GlrStep(Shifter& shifter, const Stack& source, Symbol terminal)
      : shifter_(shifter), table_(shifter.table_), source_(source), terminal_(terminal) {}

  Stacks Run() {
    ReduceAt(source_);
    // A new edge opens new paths through the nodes above it, so go on until none is added.
    for (size_t old_count = 0; old_count != edges_.size() && !shifter_.budget_.spent();) {
      old_count = edges_.size();
      // NOLINTNEXTLINE(modernize-loop-convert): the level grows meanwhile.
      for (size_t i = 0; i < level_->size(); ++i) ReduceAt(Unowned((*level_)[i]));
    }
    for (StackNode& node : *level_) node.Seal();

    Stacks shifted;
    ShiftFrom(source_, shifted);
    for (const StackNode& node : *level_) ShiftFrom(Stack(level_, &node), shifted);
    return shifted;
  }

 private:
  static Stack Unowned(const StackNode& node) { return {Stack(), &node}; }

  void ReduceAt(const Stack& top) {
    for (const Reduction& reduction : table_[top->state].reductions) {
      if (!reduction.AppliesBefore(terminal_)) continue;
      std::vector<std::pair<Stack, int>> pending = {{top, reduction.length}};
      absl::flat_hash_set<std::pair<const StackNode*, int>> new_nodes_seen;
      while (!pending.empty() && shifter_.budget_.Spend(2)) {
        const auto [node, length] = std::move(pending.back());
        pending.pop_back();
        // Paths through old nodes never change, so once is enough for them.
        const bool is_unseen =
            node.use_count() == 0
                ? new_nodes_seen.emplace(node.get(), length).second
                : old_nodes_seen_.emplace(node.get(), length, reduction.left).second;
        if (!is_unseen) continue;
        if (length == 0) {
          AddEdge(table_.Next(node->state, reduction.left), node);
          continue;
        }
        for (const Stack& parent : node->parents) {
          shifter_.NoteRead(*node, *parent);
          pending.emplace_back(Owned(node, parent), length - 1);
        }
      }
    }
  }

  void AddEdge(ParserState state, const Stack& parent) {
    if (!edges_.emplace(state, parent.get()).second) return;
    StackNode*& node = by_state_[state];
    if (node == nullptr) {
      node = &level_->emplace_back();
      node->state = state;
      node->height = parent->height + 1;
      // A provisional fingerprint until Seal, which a node in a cycle needs.
      node->fingerprint =
          Fingerprinter().Add(source_->fingerprint, terminal_, state, 0, 0).Finish();
    }
    node->parents.push_back(parent);
  }

  void ShiftFrom(const Stack& node, Stacks& shifted) const {
    const ParserState target = table_.Next(node->state, terminal_);
    if (target == kNoParserState) return;
    Stack pushed = Push(node, target);
    const auto same =
        std::ranges::find_if(shifted, [&](const Stack& other) { return other->state == target; });
    if (same == shifted.end()) {
      shifted.push_back(std::move(pushed));
    } else {
      *same = Merge(*same, pushed);
    }
  }

  Shifter& shifter_;
  const LalrTable& table_;
  const Stack& source_;
  Symbol terminal_;
  std::shared_ptr<std::deque<StackNode>> level_ = std::make_shared<std::deque<StackNode>>();
  absl::flat_hash_map<ParserState, StackNode*> by_state_;
  absl::flat_hash_set<std::pair<ParserState, const StackNode*>> edges_;
  absl::flat_hash_set<std::tuple<const StackNode*, int, Symbol>> old_nodes_seen_;
};

template <typename Result, typename Find>
Result Shifter::Memoized(Memo<Result>& memo, const Stack& stack, Symbol terminal, Find find) {
  const MemoKey key = {stack->fingerprint, stack->height, terminal};
  if (const auto known = memo.find(key); known != memo.end()) {
    NoteRead(known->second.second);
    return known->second.first;
  }
  Result result = {};
  const int64_t height = HeightReadBy([&] { result = find(ShiftDeterministic(stack, terminal)); });
  if (!budget_.Spend(10)) return {};
  memo[key] = {result, height};
  return result;
}

Stacks Shifter::Shift(const Stack& stack, Symbol terminal) {
  return Memoized(shifted_, stack, terminal, [&](std::optional<LooseStack> loose) {
    if (!loose) return GlrStep(*this, stack, terminal).Run();
    if (loose->above.back() == kNoParserState) return Stacks();
    for (const ParserState state : loose->above) loose->base = Push(std::move(loose->base), state);
    return Stacks{std::move(loose->base)};
  });
}

bool Shifter::CanShift(const Stack& stack, Symbol terminal) {
  if (table_.Next(stack->state, terminal) != kNoParserState) return true;
  const auto applies = [&](const Reduction& reduction) {
    return reduction.AppliesBefore(terminal);
  };
  return std::ranges::any_of(table_[stack->state].reductions, applies) &&
         Memoized(can_shift_, stack, terminal, [&](const std::optional<LooseStack>& loose) {
           return loose ? loose->above.back() != kNoParserState : !Shift(stack, terminal).empty();
         });
}

std::optional<Shifter::LooseStack> Shifter::ShiftDeterministic(const Stack& stack,
                                                               Symbol terminal) {
  NodeRef base = {&stack, stack.get()};
  absl::InlinedVector<ParserState, 8> above;
  Trail trail;
  const auto top = [&] { return above.empty() ? base.node->state : above.back(); };
  for (int in_place_count = 0;; ++in_place_count) {
    const Reduction* chosen = nullptr;
    for (const Reduction& reduction : table_[top()].reductions) {
      if (!reduction.AppliesBefore(terminal)) continue;
      if (chosen != nullptr || table_.Next(top(), terminal) != kNoParserState) return std::nullopt;
      chosen = &reduction;
    }
    if (chosen == nullptr) break;
    if (in_place_count > kMaxReductionsInPlace || !budget_.Spend()) return std::nullopt;
    const int old_node_count = chosen->length - static_cast<int>(above.size());
    above.resize(std::max(0, -old_node_count));
    for (int i = 0; i < old_node_count; ++i) {
      if (base.node->parents.size() != 1) return std::nullopt;
      NoteRead(*base.node, *base.node->parents[0]);
      base.MoveTo(base.node->parents[0]);
    }
    above.push_back(table_.Next(top(), chosen->left));
    if (old_node_count <= 0) continue;

    in_place_count = 0;
    const auto shortcut = std::ranges::find_if(base.node->shortcuts, [&](const auto& known) {
      return known.above == above[0] && known.lookahead == terminal;
    });
    if (shortcut != base.node->shortcuts.end()) {
      NoteRead(*base.node, *shortcut->base);
      above[0] = shortcut->above_base;
      base.MoveTo(shortcut->base);
    }
    trail.emplace_back(base, above[0]);
  }
  above.push_back(table_.Next(top(), terminal));
  LooseStack loose = {base.Owned(), std::move(above)};
  LeaveShortcuts(trail, terminal);
  return loose;
}

Stack Shifter::ShiftFramed(const Stack& stack, FrameRules::Move move, FrameRules& frames,
                           const LalrTable& table) {
  const Stack* base = &stack;
  ParserState state = table.Next(stack->state, move.terminal);
  FrameId frame = move.frame;
  while (table[state].transitions.empty() && table[state].reductions.size() == 1) {
    const Reduction& reduction = table[state].reductions[0];
    for (int i = 1; i < reduction.length; ++i) {
      NoteRead(**base, *(*base)->parents[0]);
      base = (*base)->parents.data();
    }
    if (reduction.closes_frame) frame = frames.Close((*base)->frame, frame);
    state = table.Next((*base)->state, reduction.left);
  }
  budget_.Spend(10);
  return Push(*base, state, frame);
}

Stack Shifter::BelowFrames(const Stack& stack) {
  const Stack* base = &stack;
  for (; (*base)->frame != kNoFrame; base = (*base)->parents.data())
    NoteRead(**base, *(*base)->parents[0]);
  return *base;
}

void Shifter::ClearCache() {
  shifted_.clear();
  can_shift_.clear();
  lowest_height_read_ = std::numeric_limits<int64_t>::max();
}

}  // namespace lockstep::grammar
