#include "compute_service/engine/cache_state.h"

namespace lockstep::compute {
namespace {

// A chat's next turn may differ from this one in the last few tokens of the prompt, which open the
// reply or its reasoning.
constexpr int kReplyHeaderTokenCount = 8;

}  // namespace

// Later prompts are likely to repeat all of this one, or its first turn, which is the system
// prompt, or all but its last turn.
CacheState::CacheState(std::string salt, std::span<const TokenId> prompt,
                       const Vocabulary& vocabulary)
    : tables_{.salt = std::move(salt)} {
  const int count = static_cast<int>(prompt.size());
  tables_.states.prompt_token_count = count;
  SaveStateBefore(count - kReplyHeaderTokenCount);
  std::vector<int> turn_ends;
  for (int i = 0; i < count; ++i) {
    if (prompt[i] < vocabulary.token_count() && vocabulary.kind(prompt[i]) == TokenKind::kEnd)
      turn_ends.push_back(i + 1);
  }
  if (turn_ends.size() < 2) return;
  SaveStateBefore(turn_ends.front());
  SaveStateBefore(turn_ends[turn_ends.size() - 2]);
}

void CacheState::Rollback(int position) {
  if (position < tables_.states.latest.position) return Invalidate();
  computed_count_ = std::min(computed_count_, position);
}

void CacheState::Invalidate() {
  computed_count_ = 0;
  is_invalid_ = true;
}

void CacheState::PrepareRun(Paging& paging, int token_count, int settled_count) {
  paging.GrowWindows(tables_, computed_count_ + token_count);
  paging.PlanStates(tables_, std::min(computed_count_ + token_count, settled_count));
}

void CacheState::SetRopeLength(Paging& paging, RopeLength length) {
  if (length == tables_.rope_length) return;
  Release(paging);
  tables_.keys.clear();
  tables_.rope_length = length;
}

bool CacheState::Reserve(Paging& paging, Needs needs) {
  const int reused_count =
      paging.Reuse(tables_, computed_count_, needs.reusable_count) - computed_count_;
  Commit(reused_count);
  if (!paging.Grow(tables_, needs.token_count)) return false;
  if (needs.is_prompt) reused_prompt_count_ += reused_count;
  lacks_pages_ = false;
  return true;
}

void CacheState::Settle(Paging& paging, std::span<const TokenId> settled) {
  if (std::exchange(is_invalid_, false)) Release(paging);
  Publish(paging, settled);
  paging.TrimWindows(tables_, std::min(computed_count_, static_cast<int>(settled.size())));
}

void CacheState::Release(Paging& paging) {
  paging.Release(tables_);
  Rollback(0);
}

}  // namespace lockstep::compute
