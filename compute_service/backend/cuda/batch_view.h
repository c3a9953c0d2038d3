// A Batch as the kernels read it.
//
// A short run, such as one token with its draft tokens, has too few queries to fill a GPU. Its
// attention is split, as in Flash-Decoding: each of its rows gets a partial result for each block
// of 128 positions. Different multiprocessors compute those, and a second kernel combines them in
// order. A run that is not split is called "whole".

#pragma once

#include "compute_service/backend/batch.h"

namespace lockstep::compute::cuda {

struct RowView {
  int position;
  int table;          // Where its page tables start among the batch's pages.
  int table_stride;   // From one cache group's table to the next.
  int first_partial;  // The index of block 0's partial result, or -1 if the run is not split.
  int run_begin;      // The rows of its run.
  int run_end;
  int run;
};

// What the recurrent layers need of a run.
struct RunView {
  int first_row = 0;
  int row_count = 0;
  int first_position = 0;
  RunStates states;
};

// Batches without whole runs get the same launches if their shapes are equal, as a graph needs.
struct BatchShape {
  bool operator==(const BatchShape&) const = default;

  int row_count = 0;
  int split_row_end = 0;  // No row from here on is split.
  int partial_bound = 0;  // A power of two, or 0.
  bool has_whole_runs = false;
};

struct BatchView : BatchShape {
  LOCKSTEP_SHARED const int* PagesOf(const AttentionSpec& spec, const RowView& row) const {
    return pages + row.table + spec.cache_group * row.table_stride;
  }

  const TokenId* tokens = nullptr;    // [row]
  const RowView* rows = nullptr;      // [row]
  const float* rope = nullptr;        // [rope table, row, rotary_size]
  const int* partial_rows = nullptr;  // [partial_bound]: each partial result's row, or -1.
  const int* pages = nullptr;
  // [row]: the runs, and then empty ones. It is null unless the runs have recurrent states.
  const RunView* runs = nullptr;
  // Only for whole runs.
  int run_count = 0;
  const int* first_rows = nullptr;  // [run + 1]
};

}  // namespace lockstep::compute::cuda
