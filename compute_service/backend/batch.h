// What one forward pass works on, in host memory: runs of tokens from several sequences, a token
// to a row of the activations.

#pragma once

#include <array>
#include <span>

#include "common/tokens/token_mask.h"
#include "compute_service/backend/recurrent_states.h"
#include "compute_service/numerics/operations.h"
#include "compute_service/numerics/rope.h"

namespace lockstep::compute {

// Layers that keep the same positions form a cache group, and share one page table. See
// kv/kv_cache.h.
inline constexpr int kMaxCacheGroupCount = 4;

// Consecutive tokens of one sequence. All its earlier positions are in the cache.
struct Run {
  int first_row = 0;
  int row_count = 0;
  int first_position = 0;
  // [cache group, position / kPageTokenCount], these tokens' pages included. A group with a sliding
  // window has no pages for positions that these tokens cannot see.
  std::array<std::span<const int>, kMaxCacheGroupCount> pages;
  RunStates states;  // Only for a model with recurrent layers.
  RopeLength rope_length = RopeLength::kShort;

  std::span<const int> PagesFor(const AttentionSpec& spec) const { return pages[spec.cache_group]; }
};

struct Batch {
  std::span<const Run> runs;        // By rising row, with no gaps.
  std::span<const TokenId> tokens;  // [row]
  std::span<const float> rope;      // [rope table, row, rotary_size], as RopeTable fills a row.
};

}  // namespace lockstep::compute
