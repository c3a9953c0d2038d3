// Lends out the slots for the states of recurrent layers (backend/recurrent_states.h), and keeps
// copies of states for the prefix cache. Not thread-safe.
//
// A prefix can be reused only up to a position at which a state was saved, and a state can be as
// large as a thousand tokens of KV cache. So states are saved only at the ends of a few pages:
// those that a sequence asks for, and the last page of its reply so far. A state has the key of the
// page that it follows. A missing state costs time and changes no result.

#pragma once

#include <limits>
#include <optional>
#include <set>
#include <span>

#include "compute_service/kv/kv_cache.h"
#include "compute_service/kv/page_pool.h"

namespace lockstep::compute {

// One sequence's part of the pool.
struct SequenceStates {
  // Asks for a state to be saved at the last end of a page that is not after `position`.
  void SaveBefore(int position) { wanted_page_counts.insert(position / kPageTokenCount); }

  std::optional<int> own_slot;
  SavedState latest;  // The next run starts here. It may be another sequence's saved state.
  RunStates run;      // Those of the run that was planned last.
  std::optional<int> shared_slot;  // A saved state that is held until it has been read.
  std::vector<SavedState> unpublished;
  std::set<int> wanted_page_counts;
  int prompt_token_count = std::numeric_limits<int>::max();
  PageKey reply_key;  // Of the state that the reply saved last, which its next one replaces.
};

class StatePool {
 public:
  explicit StatePool(const StateCacheSpec& spec)
      : slots_(spec.slot_count, spec.saved_count), saves_states_(spec.saved_count > 0) {}

  int used_count() const { return slots_.used_count(); }
  bool Has(const PageKey& key) const { return slots_.Has(key); }

  // Gives the sequence its own slot, unless it has one. Returns false if none is free.
  bool Reserve(SequenceStates& states);
  // Releases what the sequence holds, and starts it from the saved state with this key instead.
  void Resume(SequenceStates& states, const PageKey& key, int position);
  // Sets `states.run` for a run that will leave the sequence's own state at `position`. `keys` are
  // those of the sequence's pages.
  void PlanRun(SequenceStates& states, std::span<const PageKey> keys, int position);
  // After a run: enters the states that it saved into the prefix cache.
  void Publish(SequenceStates& states, std::span<const PageKey> keys);
  void Release(SequenceStates& states);

 private:
  void ReleaseSlot(std::optional<int>& slot);

  PagePool slots_;
  bool saves_states_;
};

}  // namespace lockstep::compute
