// What the scheduler hands to a pass.

#pragma once

#include "compute_service/backend/ops.h"
#include "compute_service/engine/sequence.h"

namespace lockstep::compute {

// One sequence's share of a pass: its next `token_count` tokens that are not in the KV cache yet.
// Their pages are already allocated.
struct Work {
  Sequence* sequence;
  int first_position;
  int token_count;
  Rounding rounding;  // Fixed when the sequence is scheduled.
};

}  // namespace lockstep::compute
