// A snapshot of the engine, for metrics.

#pragma once

#include <array>
#include <cstdint>

namespace lockstep::compute {

struct EngineCounters {
  int running_count = 0;
  int waiting_count = 0;
  int used_kv_block_count = 0;
  int kv_block_count = 0;
  int used_window_block_count = 0;
  int used_state_count = 0;  // Slots for the states of recurrent layers.
  // How often a sequence was sent back to the queue, or first kept in it, for lack of pages.
  int64_t kv_cache_full_total = 0;
  int64_t preemption_total = 0;
  int64_t step_total = 0;
  double step_seconds_total = 0;
  double mask_wait_seconds_total = 0;   // The part of the steps spent waiting for a mask.
  int64_t draft_token_total = 0;        // Draft tokens that were verified.
  int64_t accepted_token_total = 0;     // Draft tokens that were accepted.
  int64_t draft_model_token_total = 0;  // Guesses of the draft model, verified or not.
  double draft_model_seconds_total = 0;
  int64_t margin_fallback_total = 0;
  int64_t overflow_fallback_total = 0;
  int64_t gpu_used_bytes = 0;  // By all processes. Both are 0 on a CPU.
  int64_t gpu_total_bytes = 0;
  std::array<int64_t, 3> head_row_totals = {};  // Indexed by HeadMode.
};

}  // namespace lockstep::compute
