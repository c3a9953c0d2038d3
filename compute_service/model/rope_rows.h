// The cosines and sines that a pass's tokens need, for every rope table of a model. They are
// computed on the host, so that all devices get the same bits. Not thread-safe.
//
// They are the costliest part of a pass that the host can compute before the previous pass has
// sampled its tokens. So rows are cached by position, and can be computed while a GPU is busy.

#pragma once

#include <span>
#include <vector>

#include "compute_service/backend/batch.h"
#include "compute_service/model/model_spec.h"

namespace lockstep::compute {

class RopeRows {
 public:
  RopeRows(const ModelSpec& spec, int max_row_count);

  // The result is a Batch's `rope`. It is valid until the next call of For.
  std::span<const float> For(std::span<const Run> runs);

  // Caches the rows that follow each run, as many as the run has.
  void PrepareAfter(std::span<const Run> runs);

  // How many positions were not found in the cache.
  int64_t computed_count() const { return computed_count_; }

 private:
  struct Key {
    bool operator==(const Key&) const = default;

    int position = -1;
    RopeLength length = RopeLength::kShort;
  };

  // The rows of all tables, one after another. The result is valid until the next call.
  std::span<const float> RowsAt(Key key);

  std::vector<RopeTable> tables_;
  size_t row_size_ = 0;
  std::vector<Key> keys_;      // [slot]. A position has one slot, which it shares with others.
  std::vector<float> cached_;  // [slot, row_size_]
  std::vector<float> values_;  // [table, row, head_size]
  int64_t computed_count_ = 0;
};

}  // namespace lockstep::compute
