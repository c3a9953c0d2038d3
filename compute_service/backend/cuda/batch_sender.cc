#include "compute_service/backend/cuda/batch_sender.h"

#include <bit>

#include "compute_service/backend/cuda/kernels.h"

namespace lockstep::compute::cuda {
namespace {

// Enough for one token and 15 draft tokens at 131,072 positions, if the heads have 4,096 elements
// in all.
constexpr size_t kMaxPartialFloatCount = size_t{72} << 20;

// A power of two, so that few graphs serve all lengths.
int PartialBound(int count) {
  constexpr uint32_t kLeast = 16;
  return count == 0 ? 0 : static_cast<int>(std::bit_ceil(std::max<uint32_t>(count, kLeast)));
}

int BlockCountUpTo(int position) { return position / kAttentionBlockSize + 1; }

// The cache groups that the model has come first, and each has a page for the run's last token.
int TableCount(const Run& run) {
  return static_cast<int>(
      std::ranges::count_if(run.pages, [](auto table) { return !table.empty(); }));
}

int TableStride(const Run& run) {
  size_t stride = 0;
  for (const std::span<const int> table : run.pages) stride = std::max(stride, table.size());
  return static_cast<int>(stride);
}

}  // namespace

absl::StatusOr<BatchSender> BatchSender::Create(Gpu& gpu, const DeviceSpec& spec) {
  const size_t float_count = PartialFloatCount(spec.query_head_count, spec.head_size);
  const size_t split_row_count =
      std::min(spec.max_token_count, spec.max_run_count * kMaxSplitRowCount);
  const auto partial_count =
      static_cast<int>(std::min(kMaxPartialFloatCount / std::max<size_t>(1, float_count),
                                split_row_count * BlockCountUpTo(spec.max_position_count)));
  ASSIGN_OR_RETURN(float* partials, gpu.AllocateArray<float>(float_count * partial_count));

  const size_t each_run =
      spec.cache_group_count * CeilDivide<size_t>(spec.max_position_count, kPageTokenCount);
  const size_t each_token = 2 + (sizeof(RowView) + sizeof(RunView)) / sizeof(int) +
                            spec.rope_table_count * spec.head_size;
  const size_t word_count = each_run * spec.max_run_count + each_token * spec.max_token_count +
                            PartialBound(partial_count);
  ASSIGN_OR_RETURN(const Staging staging,
                   Staging::Create(gpu, sizeof(int) * word_count + 9 * Staging::kAlignmentBytes));
  return BatchSender(staging, partial_count, partials);
}

BatchView BatchSender::Send(const Batch& batch, int split_row_count) {
  // The size of every array but the last follows from the batch's shape, so equal shapes get the
  // same addresses.
  staging_.Clear();
  BatchView view;
  view.row_count = static_cast<int>(batch.tokens.size());
  view.run_count = static_cast<int>(batch.runs.size());
  view.tokens = staging_.Add(batch.tokens);
  view.rope = staging_.Add(batch.rope);
  const auto rows = staging_.Add<RowView>(view.row_count);
  const auto first_rows = staging_.Add<int>(view.row_count + 1);
  if (batch.runs[0].states.save_count > 0) {
    const auto runs = staging_.Add<RunView>(view.row_count);
    std::fill_n(runs.on_host, view.row_count, RunView());
    std::ranges::transform(batch.runs, runs.on_host, [](const Run& run) {
      return RunView{run.first_row, run.row_count, run.first_position, run.states};
    });
    view.runs = runs.on_device;
  }

  int page_count = 0;
  int partial_count = 0;
  int* next_first_row = first_rows.on_host;
  for (const Run& run : batch.runs) {
    const int end = run.first_row + run.row_count;
    const int64_t most_partials =
        int64_t{run.row_count} * BlockCountUpTo(run.first_position + run.row_count - 1);
    const bool is_split =
        run.row_count <= split_row_count && partial_count + most_partials <= max_partial_count_;
    for (int i = 0; i < run.row_count; ++i) {
      rows.on_host[run.first_row + i] = {.position = run.first_position + i,
                                         .table = page_count,
                                         .table_stride = TableStride(run),
                                         .first_partial = is_split ? partial_count : -1,
                                         .run_begin = run.first_row,
                                         .run_end = end,
                                         .run = static_cast<int>(&run - batch.runs.data())};
      if (is_split) partial_count += BlockCountUpTo(run.first_position + i);
    }
    if (is_split) view.split_row_end = end;
    view.has_whole_runs |= !is_split;
    page_count += TableCount(run) * TableStride(run);
    *next_first_row++ = run.first_row;
  }
  *next_first_row = view.row_count;

  view.partial_bound = PartialBound(partial_count);
  const auto partial_rows = staging_.Add<int>(view.partial_bound);
  std::fill_n(partial_rows.on_host, view.partial_bound, -1);
  for (int row = 0; row < view.split_row_end; ++row) {
    const RowView& own = rows.on_host[row];
    if (own.first_partial < 0) continue;
    std::fill_n(partial_rows.on_host + own.first_partial, BlockCountUpTo(own.position), row);
  }
  const auto pages = staging_.Add<int>(page_count);
  for (int* next = pages.on_host; const Run& run : batch.runs) {
    for (int group = 0; group < TableCount(run); ++group, next += TableStride(run)) {
      std::ranges::copy(run.pages[group], next);
    }
  }
  staging_.Send();
  view.rows = rows.on_device;
  view.first_rows = first_rows.on_device;
  view.partial_rows = partial_rows.on_device;
  view.pages = pages.on_device;
  return view;
}

}  // namespace lockstep::compute::cuda
