// Divides attention into tasks. A task has a few queries that share a KV head: some heads of some
// consecutive rows of one run. It processes all their blocks of positions or, if the run is split
// (batch_view.h), a single block.

#pragma once

#include "compute_service/backend/cuda/warp.h"

namespace lockstep::compute::cuda {

// The partial result of one block of positions: its outputs, its maximum and its total.
__device__ inline float* PartialOf(const Attention& attention, int partial, int head) {
  const AttentionSpec& spec = attention.spec;
  return attention.partials +
         (size_t{1} * partial * spec.query_head_count + head) * (spec.head_size + 2);
}

__device__ inline Softmax StartOf(const Attention& attention, int head) {
  const float* sinks = attention.sinks;
  return Softmax::Start(sinks == nullptr ? std::nullopt : std::optional(sinks[head]));
}

struct Query {
  // A bit for each position of a page that it sees.
  __device__ uint32_t Sees(int page) const {
    const auto below = [&](int position) {
      const int count = position - page * kPageTokenCount;
      return count >= kPageTokenCount ? kAllLanes : (1U << std::max(count, 0)) - 1;
    };
    return below(end) & ~below(begin);
  }

  __device__ bool Reaches(int block) const {
    return begin < (block + 1) * kAttentionBlockSize && end > block * kAttentionBlockSize;
  }

  int row = 0;
  int head = 0;
  int begin = 0;  // The positions that it sees. A query that only fills the task sees none.
  int end = 0;
};

struct AttentionTask {
  __device__ bool is_empty() const { return first_block > last_block; }

  Query all;  // The first row, and the positions that any query sees.
  int row_count = 0;
  int kv_head = 0;
  int head_part = 0;
  const int* pages = nullptr;
  int first_block = 0;
  int last_block = -1;
  bool is_split = false;
};

class AttentionTasks {
 public:
  // This many consecutive tasks have the same KV head, and so find its pages in the cache.
  static constexpr int kNeighbourCount = 4;

  // A task has at most `query_count` queries.
  AttentionTasks(const Attention& attention, int query_count)
      : attention(attention),
        head_count_(std::min(GroupSize(), query_count)),
        head_part_count_(CeilDivide(GroupSize(), head_count_)),
        whole_(attention.batch.first_rows, attention.batch.run_count, attention.batch.row_count,
               query_count / head_count_),
        split_count_(attention.batch.partial_bound) {
    if (!attention.batch.has_whole_runs) whole_.bound = 0;
    if (const int window = attention.spec.window_token_count; window > 0) {
      const int block_count = CeilDivide(window + whole_.size - 2, kAttentionBlockSize) + 1;
      if (int64_t{block_count} * attention.batch.split_row_end < split_count_) {
        window_block_count_ = block_count;
        split_count_ = block_count * attention.batch.split_row_end;
      }
    }
  }

  // A multiple of kNeighbourCount. Some tasks are empty.
  int64_t count() const {
    return int64_t{RoundUp(whole_.bound + split_count_, kNeighbourCount)} *
           attention.spec.kv_head_count * head_part_count_;
  }

  // Called by a whole warp.
  __device__ __forceinline__ AttentionTask Find(int index) const {
    const BatchView& batch = attention.batch;
    AttentionTask task;
    task.head_part = TakeDigit(index, head_part_count_);
    const int neighbour = TakeDigit(index, kNeighbourCount);
    task.kv_head = TakeDigit(index, attention.spec.kv_head_count);
    index = index * kNeighbourCount + neighbour;
    task.is_split = index >= whole_.bound;

    int last_row = -1;
    if (!task.is_split) {
      // A run's last queries attend to the most positions, so their tasks start first.
      const RowGroup rows = whole_.Find(whole_.bound - 1 - index);
      task.row_count = rows.row_count;
      last_row = rows.first_row + rows.row_count - 1;
    } else if (index - whole_.bound < split_count_) {
      index -= whole_.bound;
      last_row = window_block_count_ > 0 ? index / window_block_count_ : batch.partial_rows[index];
    }
    if (last_row < 0) return task;
    const RowView last = batch.rows[last_row];
    if (task.is_split != (last.first_partial >= 0)) return task;
    if (task.is_split) {
      // Rows are grouped from the run's end, and the task of a group's last row serves them all.
      if ((last.run_end - 1 - last_row) % whole_.size != 0) return task;
      task.row_count = std::min(whole_.size, last_row + 1 - last.run_begin);
    }
    task.all = {.row = last_row + 1 - task.row_count,
                .begin = attention.spec.FirstVisiblePosition(last.position + 1 - task.row_count),
                .end = last.position + 1};
    task.pages = batch.PagesOf(attention.spec, last);
    task.first_block = task.all.begin / kAttentionBlockSize;
    task.last_block = last.position / kAttentionBlockSize;
    if (task.is_split) {
      task.last_block = window_block_count_ > 0 ? task.last_block - index % window_block_count_
                                                : index - last.first_partial;
      task.first_block = std::max(task.first_block, task.last_block);
    }
    return task;
  }

  // A task's queries are [row, head].
  __device__ Query QueryOf(const AttentionTask& task, int index) const {
    const int head = task.head_part * head_count_ + TakeDigit(index, head_count_);
    if (index >= task.row_count || head >= GroupSize()) return {};
    const int position = task.all.end - task.row_count + index;
    return {.row = task.all.row + index,
            .head = task.kv_head * GroupSize() + head,
            .begin = attention.spec.FirstVisiblePosition(position),
            .end = position + 1};
  }

  __device__ float* PartialOf(const Query& query, int block) const {
    return cuda::PartialOf(attention, attention.batch.rows[query.row].first_partial + block,
                           query.head);
  }

  // Prefetches a page's keys and values. Called by a whole warp.
  __device__ void Fetch(const AttentionTask& task, int page) const {
    constexpr int kLineBytes = 128;
    if (task.all.Sees(page) == 0) return;
    const KvPages& pages = attention.pages;
    const size_t size_bytes = KvHeadSizeBytes(pages.type, attention.spec.head_size);
    const std::byte* bytes =
        pages.data + task.pages[page] * pages.page_stride_bytes + task.kv_head * size_bytes;
    for (size_t at = Lane() * kLineBytes; at < size_bytes; at += kLaneCount * kLineBytes) {
      Prefetch(bytes + at);
    }
  }

  Attention attention;

 private:
  LOCKSTEP_SHARED int GroupSize() const {
    return attention.spec.query_head_count / attention.spec.kv_head_count;
  }

  int head_count_;       // The query heads in one task.
  int head_part_count_;  // The tasks that share the heads of one KV head.
  RowGroups whole_;
  // Split rows have a task for each partial or, if that is fewer, for each block of a window.
  int split_count_;
  int window_block_count_ = 0;
};

}  // namespace lockstep::compute::cuda
