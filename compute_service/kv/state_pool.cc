#include "compute_service/kv/state_pool.h"

#include <utility>

namespace lockstep::compute {

bool StatePool::Reserve(SequenceStates& states) {
  if (!states.own_slot) states.own_slot = slots_.Take();
  return states.own_slot.has_value();
}

void StatePool::Resume(SequenceStates& states, const PageKey& key, int position) {
  const int slot = slots_.Share(key);  // First, since a release could evict it.
  Release(states);
  states.shared_slot = slot;
  states.latest = {slot, position};
}

void StatePool::PlanRun(SequenceStates& states, std::span<const PageKey> keys, int position) {
  RunStates& run = states.run = {.start = states.latest};
  const int last_page_count = saves_states_ ? position / kPageTokenCount : 0;
  for (int count = run.start.position / kPageTokenCount + 1;
       count <= last_page_count && run.save_count + 1 < kMaxSaveCount; ++count) {
    const bool ends_reply =
        count == last_page_count && count * kPageTokenCount > states.prompt_token_count;
    if (!(ends_reply || states.wanted_page_counts.contains(count)) || Has(keys[count - 1]))
      continue;
    const std::optional<int> slot = slots_.Take();
    if (!slot) break;
    run.saves[run.save_count++] =
        states.unpublished.emplace_back(SavedState{*slot, count * kPageTokenCount});
  }
  run.saves[run.save_count++] = states.latest = {states.own_slot.value_or(kNoPage), position};
}

void StatePool::Publish(SequenceStates& states, std::span<const PageKey> keys) {
  if (states.latest.slot != states.shared_slot) ReleaseSlot(states.shared_slot);
  for (const SavedState& saved : states.unpublished) {
    const PageKey& key = keys[saved.position / kPageTokenCount - 1];
    if (saved.position > states.prompt_token_count)
      slots_.Unpublish(std::exchange(states.reply_key, key));
    slots_.Publish(saved.slot, key);
    slots_.Release(saved.slot);
  }
  states.unpublished.clear();
}

void StatePool::Release(SequenceStates& states) {
  for (const SavedState& saved : states.unpublished) slots_.Release(saved.slot);
  states.unpublished.clear();
  ReleaseSlot(states.shared_slot);
  ReleaseSlot(states.own_slot);
  states.latest = {};
}

void StatePool::ReleaseSlot(std::optional<int>& slot) {
  if (slot) slots_.Release(*slot);
  slot.reset();
}

}  // namespace lockstep::compute
