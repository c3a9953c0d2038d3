#include "grammar_service/schema/completer.h"

#include <utility>
#include <vector>

namespace lockstep::grammar {
namespace {

constexpr size_t kCompletionEntrySizeBytes = 64;

}  // namespace

const StackNode* SchemaCompleter::OpeningOf(const StackNode* node) {
  while (node->frame != kNoFrame && frames_[node->frame].phase != Phase::kFirstMember)
    node = node->parents[0].get();
  return node->frame == kNoFrame ? nullptr : node;
}

SchemaCompleter::CompletionCostsId SchemaCompleter::CompletionCostsAt(const StackNode& top) {
  std::vector<const StackNode*> uncached;
  const StackNode* opening = OpeningOf(&top);
  for (; opening != nullptr && opening->completion_costs_id < 0;
       opening = OpeningOf(opening->parents[0].get()))
    uncached.push_back(opening);
  CompletionCostsId id = opening == nullptr ? 0 : opening->completion_costs_id;
  for (; !uncached.empty(); uncached.pop_back()) {
    const std::pair key(uncached.back()->parents[0]->frame, id);
    if (!inside_.contains(key)) {
      CompletionCosts inside =
          next_lexemes_.CompletionCostsInside(frames_[key.first], completion_costs_[id]);
      budget_.Allocate(
          static_cast<int64_t>(kCompletionEntrySizeBytes + 2 * std::span(inside).size_bytes()));
      if (budget_.spent()) return 0;
      const auto [entry, is_new] = ids_.try_emplace(inside, completion_costs_.size());
      if (is_new) completion_costs_.push_back(std::move(inside));
      inside_[key] = entry->second;
    }
    uncached.back()->completion_costs_id = id = inside_[key];
  }
  return id;
}

std::string SchemaCompleter::CompleteLexeme(const StackNode& top, LexerState lexeme) {
  const CompletionCostsId completion_costs = CompletionCostsAt(top);
  const std::tuple key(top.frame, completion_costs, lexeme);
  if (const auto known = texts_.find(key); known != texts_.end()) return known->second;
  std::string text =
      next_lexemes_.CompleteLexeme(frames_[top.frame], completion_costs_[completion_costs], lexeme);
  budget_.Allocate(static_cast<int64_t>(kCompletionEntrySizeBytes + text.size()));
  if (!budget_.spent()) texts_[key] = text;
  return text;
}

}  // namespace lockstep::grammar
