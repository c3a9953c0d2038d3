#include "compute_service/engine/cache_state.h"

namespace lockstep::compute {

void CacheState::Invalidate() {
  Rollback(0);
  is_invalid_ = true;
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
