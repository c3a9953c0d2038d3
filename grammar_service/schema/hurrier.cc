#include "grammar_service/schema/hurrier.h"

#include <utility>
#include <vector>

namespace lockstep::grammar {
namespace {

constexpr size_t kCompletionEntrySizeBytes = 64;

}  // namespace

const StackNode* Hurrier::OpeningOf(const StackNode* node) {
  while (node->frame != kNoFrame && frames_[node->frame].phase != Phase::kFirstMember)
    node = node->parents[0].get();
  return node->frame == kNoFrame ? nullptr : node;
}

Hurrier::SurchargesId Hurrier::SurchargesAt(const StackNode& top) {
  std::vector<const StackNode*> unnoted;
  const StackNode* opening = OpeningOf(&top);
  for (; opening != nullptr && opening->note < 0; opening = OpeningOf(opening->parents[0].get()))
    unnoted.push_back(opening);
  SurchargesId id = opening == nullptr ? 0 : opening->note;
  for (; !unnoted.empty(); unnoted.pop_back()) {
    const std::pair key(unnoted.back()->parents[0]->frame, id);
    if (!inside_.contains(key)) {
      Surcharges inside = offers_.SurchargesInside(frames_[key.first], surcharges_[id]);
      budget_.Allocate(
          static_cast<int64_t>(kCompletionEntrySizeBytes + 2 * std::span(inside).size_bytes()));
      if (budget_.spent()) return 0;
      const auto [entry, is_new] = ids_.try_emplace(inside, surcharges_.size());
      if (is_new) surcharges_.push_back(std::move(inside));
      inside_[key] = entry->second;
    }
    unnoted.back()->note = id = inside_[key];
  }
  return id;
}

std::string Hurrier::Hurry(const StackNode& top, LexerState lexeme) {
  const SurchargesId surcharges = SurchargesAt(top);
  const std::tuple key(top.frame, surcharges, lexeme);
  if (const auto known = texts_.find(key); known != texts_.end()) return known->second;
  std::string text = offers_.Hurry(frames_[top.frame], surcharges_[surcharges], lexeme);
  budget_.Allocate(static_cast<int64_t>(kCompletionEntrySizeBytes + text.size()));
  if (!budget_.spent()) texts_[key] = text;
  return text;
}

}  // namespace lockstep::grammar
