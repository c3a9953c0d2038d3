// Where the states of recurrent layers are kept, and how a run of tokens uses them.
//
// An update of a state cannot be undone, but a sequence's last tokens may be: they can be drafts,
// or be dropped for a forced ending. So a sequence's stored state lags behind, at its last settled
// token, and the layer's inputs from there on are kept in a ring. A run starts from the stored
// state, takes in the kept inputs that are still valid and then its own, and stores the state as it
// passes the position that is settled by then. The ring also holds the few inputs before the state
// that the convolution needs.
//
// For example, let the state be at position 100, and let a pass compute token 100 and three drafts,
// of which one is accepted. The next run starts at 102. It takes in 100 and 101 from the ring,
// stores the state, and goes on. Its bits are those of a sequence that never had the other drafts.
//
// A slot holds a ring and a state for every recurrent layer. A run may also copy its state into
// other slots on the way, for the prefix cache, and may start from such a copy.

#pragma once

#include <array>

#include "common/base/rounding.h"
#include "compute_service/backend/tensor.h"
#include "compute_service/numerics/recurrence.h"

namespace lockstep::compute {

// How far a run's end may lie past the state that it stores for its sequence.
inline constexpr int kMaxUnsettledTokenCount = 17;
inline constexpr int kMaxSaveCount = 8;

// A slot with the state that follows the first `position` tokens.
struct SavedState {
  int slot = 0;
  int position = 0;
};

struct RunStates {
  SavedState start;  // At position 0 the state is zero, and nothing is read.
  int save_count = 0;
  // By rising position, from the start's to the run's end. The last is the sequence's own slot,
  // which alone may be the start's.
  std::array<SavedState, kMaxSaveCount> saves;
};

// One layer's part of every slot.
struct StateSlots {
  LOCKSTEP_SHARED static int RingRowCount(const RecurrentSpec& spec) {
    return kMaxUnsettledTokenCount + spec.tap_count - 1;
  }
  LOCKSTEP_SHARED static size_t RingFloatCount(const RecurrentSpec& spec) {
    return RoundUp(size_t{1} * RingRowCount(spec) * spec.input_size(), 16);
  }
  // One head's state is in an order private to the back end, with its rows padded to this size.
  LOCKSTEP_SHARED static int PaddedValueSize(const RecurrentSpec& spec) {
    return RoundUp(spec.value_size, 64);
  }
  LOCKSTEP_SHARED static size_t HeadFloatCount(const RecurrentSpec& spec) {
    return size_t{1} * spec.key_size * PaddedValueSize(spec);
  }
  static size_t FloatCount(const RecurrentSpec& spec) {
    return RingFloatCount(spec) + spec.value_head_count * HeadFloatCount(spec);
  }

  float* data = nullptr;
  size_t slot_stride = 0;  // In floats.
};

// One run's view of one recurrent layer.
struct RecurrentRun {
  LOCKSTEP_SHARED int end_position() const { return first_position + inputs.row_count; }

  LOCKSTEP_SHARED float* RingRow(int slot, int position) const {
    return slots.data + slot * slots.slot_stride +
           size_t{1} * (position % StateSlots::RingRowCount(spec)) * spec.input_size();
  }
  LOCKSTEP_SHARED float* StateOf(int slot, int head) const {
    return slots.data + slot * slots.slot_stride + StateSlots::RingFloatCount(spec) +
           head * StateSlots::HeadFloatCount(spec);
  }

  // A token's input.
  LOCKSTEP_SHARED const float* operator()(int position) const {
    return position >= first_position ? inputs.row(position - first_position)
                                      : RingRow(states.start.slot, position);
  }

  // Calls copy(from, to) for each input that a slot must keep. The copies must be made in this
  // order, and after the run's outputs, since the last ones overwrite the start's ring.
  template <typename Copy>
  LOCKSTEP_SHARED void KeepInputs(Copy copy) const {
    for (int i = 0; i < states.save_count; ++i) {
      const SavedState save = states.saves[i];
      const bool is_own = i + 1 == states.save_count;
      const int first_missing = is_own && save.slot == states.start.slot ? first_position : 0;
      for (int position = std::max(first_missing, save.position - spec.tap_count + 1);
           position < (is_own ? end_position() : save.position); ++position) {
        copy((*this)(position), RingRow(save.slot, position));
      }
    }
  }

  const RecurrentSpec& spec;
  const RunStates& states;
  StateSlots slots;
  Tensor inputs;  // The run's own rows.
  int first_position;
};

}  // namespace lockstep::compute
