#include "compute_service/backend/cpu/cpu_ops.h"

#include <algorithm>
#include <numeric>

#include "common/base/rounding.h"
#include "compute_service/backend/cpu/panels.h"
#include "compute_service/backend/cpu/sampler.h"
#include "compute_service/backend/cpu/shortlist.h"

namespace lockstep::compute {
namespace {

// Handing another thread less than this costs more than it saves.
constexpr int kMinTaskElementCount = 8192;

constexpr size_t kAttentionPartialFloatCount = size_t{4} << 20;

struct Share {
  int first;
  int count;
};

// Part `index` when `total` items are divided as evenly as possible into `part_count` parts.
Share ShareOf(int total, int part_count, int index) {
  const auto start = [&](int64_t part) { return static_cast<int>(total * part / part_count); };
  return {start(index), start(index + 1) - start(index)};
}

// How one expert's matrix product is split into tasks: blocks of rows times groups of panels.
struct LinearPartition {
  LinearPartition(int row_count, int panel_count, int panel_width, int thread_count)
      : block_count(CeilDivide(row_count, kLinearTaskRowCount)) {
    if (row_count == 0) return;
    // As few groups as the scratch allows, and the same number for each thread.
    const int max_group_size =
        kLinearTaskSumCount / (CeilDivide(row_count, block_count) * panel_width);
    group_count =
        std::min(panel_count, RoundUp(CeilDivide(panel_count, max_group_size), thread_count));
  }

  int block_count;
  int group_count = 0;
};

// How the tasks of an attention are sliced: see AttentionTask.
struct AttentionSlicing {
  AttentionSlicing(const Batch& batch, const AttentionSpec& spec, int task_count,
                   int thread_count) {
    // That many tasks spread evenly enough as they are.
    if (task_count >= 4 * thread_count) return;
    int block_count = 0;
    int row_count = 0;
    for (const Run& run : batch.runs) {
      block_count = std::max(
          block_count, CeilDivide(run.first_position + run.row_count, kAttentionBlockSize) -
                           spec.FirstVisiblePosition(run.first_position) / kAttentionBlockSize);
      row_count = std::max(row_count, run.row_count * spec.query_head_count / spec.kv_head_count);
    }
    task_float_count = size_t{1} * block_count * std::min(row_count, kAttentionTaskRowCount) *
                       AttentionTask::PartialSize(spec);
    if (task_count * task_float_count <= kAttentionPartialFloatCount)
      slice_count = std::clamp(block_count / 2, 1, thread_count);
  }

  int slice_count = 1;
  size_t task_float_count = 0;
};

size_t Int8BlockCount(int row_count, int input_count) {
  return size_t{kSegmentBlockCount} * row_count * CeilDivide(input_count, kSegmentSize);
}

size_t MaxInt8BlockCount(const DeviceSpec& spec) {
  return spec.precision == Precision::kInt8
             ? Int8BlockCount(spec.max_row_count, spec.max_input_count)
             : 0;
}

}  // namespace

CpuOps::CpuOps(const Kernels& kernels, ThreadPool& pool, const DeviceSpec& spec)
    : kernels_(kernels),
      pool_(pool),
      precision_(spec.precision),
      attention_(spec.attention),
      max_logit_count_(spec.max_logit_count),
      scratch_(std::make_unique_for_overwrite<Scratch[]>(pool.thread_count())),
      candidates_(
          std::make_unique_for_overwrite<Candidate[]>(pool.thread_count() * max_logit_count_)),
      raw_logits_(std::make_unique_for_overwrite<float[]>(pool.thread_count() * max_logit_count_)),
      panels_(std::make_unique_for_overwrite<int[]>(pool.thread_count() * max_logit_count_)),
      reordered_input_(std::make_unique_for_overwrite<float[]>(size_t{1} * spec.max_row_count *
                                                               spec.max_input_count)),
      attention_partials_(std::make_unique_for_overwrite<float[]>(kAttentionPartialFloatCount)),
      int8_input_(std::make_unique_for_overwrite<Int8Block[]>(MaxInt8BlockCount(spec))),
      grouped_input_(std::make_unique_for_overwrite<GroupedInput[]>(MaxInt8BlockCount(spec))) {}

void CpuOps::ForEachRow(Tensor tensor, absl::FunctionRef<void(int row)> visit) {
  const int task_count =
      CeilDivide(tensor.row_count, CeilDivide(kMinTaskElementCount, tensor.column_count));
  pool_.Run(task_count, [&](int task, int) {
    const Share rows = ShareOf(tensor.row_count, task_count, task);
    for (int row = rows.first; row < rows.first + rows.count; ++row) visit(row);
  });
}

void CpuOps::Round(Tensor results) {
  if (!Has16Bits(precision_) || rounding_ == Rounding::kNone) return;
  ForEachRow(results, [&](int row) {
    for (float& value : std::span(results.row(row), results.column_count)) {
      value = RoundTo(precision_, value);
    }
  });
}

void CpuOps::Embed(const Batch& batch, const Matrix& table, Tensor output) {
  ForEachRow(output, [&](int row) {
    ReadFromPanels(table, kernels_.panel_width, batch.tokens[row], output.row(row));
  });
}

void CpuOps::RmsNorm(Tensor input, const NormWeights& norm, Tensor output) {
  ForEachRow(input, [&](int row) {
    for (int column = 0; column < input.column_count; column += norm.size) {
      kernels_.rms_norm(input.row(row) + column, norm, output.row(row) + column);
    }
  });
  Round(output);
}

void CpuOps::Apply(const Elementwise& function, Tensor x, Tensor y, Tensor output) {
  ForEachRow(output, [&](int row) {
    kernels_.apply(function, x.row(row), {y.row(row), static_cast<size_t>(y.column_count)},
                   {output.row(row), static_cast<size_t>(output.column_count)});
  });
  Round(output);
}

Tensor CpuOps::Reorder(Tensor input, const int* first_rows, const Matrix& matrix) {
  const size_t width = input.column_count;
  const Tensor reordered = {reordered_input_.get(), input.row_count, input.column_count, width};
  ForEachRow(input, [&](int row) {
    const int* ends = first_rows + 1;
    const int* order = matrix.input_order +
                       (std::upper_bound(ends, ends + matrix.expert_count, row) - ends) * width;
    for (size_t i = 0; i < width; ++i) reordered.row(row)[i] = input.row(row)[order[i]];
  });
  return reordered;
}

void CpuOps::Multiply(Tensor input, const int* first_rows, const LinearWeights& weights,
                      Write write, Tensor output) {
  weights.ForEachPart(output, [&](const LinearWeights& part, Tensor columns) {
    MultiplyMatrix(input, first_rows, part, write, columns);
  });
  Round(output);
}

void CpuOps::MultiplyMatrix(Tensor input, const int* first_rows, const LinearWeights& weights,
                            Write write, Tensor output) {
  const Matrix& matrix = weights.matrix;
  const WeightFormat format = matrix.format();
  if (matrix.input_order != nullptr) input = Reorder(input, first_rows, matrix);
  const size_t segment_stride = Int8BlockCount(input.row_count, kSegmentSize);
  Int8Rows int8_input;
  GroupedRows grouped_input;
  const bool is_in_int8 = precision_ == Precision::kInt8 && format.has_int8_products;
  if (is_in_int8 && format.is_grouped()) {
    grouped_input = {grouped_input_.get(), segment_stride};
    ForEachRow(input, [&](int row) {
      kernels_.quantize_for_groups(input.row(row), input.column_count, format.coding,
                                   kernels_.has_dot_products, grouped_input.From(row));
    });
  } else if (is_in_int8) {
    int8_input = {int8_input_.get(), segment_stride};
    ForEachRow(input, [&](int row) {
      kernels_.quantize(input.row(row), input.column_count, int8_input.From(row));
    });
  }
  const int panel_count = CeilDivide(matrix.output_count, kernels_.panel_width);
  const auto row_count_of = [&](int expert) { return first_rows[expert + 1] - first_rows[expert]; };
  const auto cut_of = [&](int expert) {
    return LinearPartition(row_count_of(expert), panel_count, kernels_.panel_width,
                           pool_.thread_count());
  };
  std::array<int, kMaxExpertCount + 1> first_tasks;
  first_tasks[0] = 0;
  for (int expert = 0; expert < matrix.expert_count; ++expert) {
    const LinearPartition cut = cut_of(expert);
    first_tasks[expert + 1] = first_tasks[expert] + cut.block_count * cut.group_count;
  }
  pool_.Run(first_tasks[matrix.expert_count], [&](int task, int thread) {
    const auto expert = static_cast<int>(
        std::upper_bound(&first_tasks[1], &first_tasks[matrix.expert_count], task) -
        &first_tasks[1]);
    task -= first_tasks[expert];
    const LinearPartition cut = cut_of(expert);
    const Share rows = ShareOf(row_count_of(expert), cut.block_count, task / cut.group_count);
    const Share panels = ShareOf(panel_count, cut.group_count, task % cut.group_count);
    const int first_row = first_rows[expert] + rows.first;
    LinearWeights own = {ExpertOf(matrix, kernels_.panel_width, expert), weights.bias};
    if (own.bias != nullptr) own.bias += static_cast<size_t>(expert) * matrix.output_count;
    kernels_.linear({.precision = precision_,
                     .input = input.Rows(first_row, rows.count),
                     .int8_input = int8_input.From(first_row),
                     .grouped_input = grouped_input.From(first_row),
                     .uses_dot_products = kernels_.has_dot_products,
                     .weights = own,
                     .write = write,
                     .output = output.Rows(first_row, rows.count),
                     .first_panel = panels.first,
                     .panel_count = panels.count},
                    scratch_[thread]);
  });
}

void CpuOps::Linear(Tensor input, const LinearWeights& weights, Write write, Tensor output) {
  const std::array first_rows = {0, input.row_count};
  Multiply(input, first_rows.data(), weights, write, output);
}

void CpuOps::Gate(const GateSpec& spec, Tensor both) {
  const int count = both.column_count / 2;
  const Tensor gate = both.Columns(0, count);
  ForEachRow(gate,
             [&](int row) { kernels_.gate(spec, gate.row(row), gate.row(row) + count, count); });
  Round(gate);
}

void CpuOps::GatedLinear(Tensor input, const LinearWeights& weights, const GateSpec& gate,
                         Tensor output) {
  Linear(input, weights, Write::kReplace, output);
  Gate(gate, output);
}

void CpuOps::Rope(const Batch& batch, const AttentionSpec& spec, int table_offset, Tensor heads) {
  const int size = spec.rotary_size();
  if (size == 0) return;
  const std::span<const float> rope = batch.rope.subspan(table_offset * heads.row_count);
  ForEachRow(heads, [&](int row) {
    for (int column = 0; column < heads.column_count; column += spec.head_size) {
      kernels_.rotate(&rope[row * size], size, heads.row(row) + column);
    }
  });
  Round(heads);
}

void CpuOps::RopeAndStoreKv(const Batch& batch, const AttentionSpec& spec, Tensor queries,
                            Tensor keys, Tensor values, KvPages pages) {
  Rope(batch, spec, spec.rope_offset + spec.query_rope_offset, queries);
  if (spec.kv_source_layer >= 0) return;
  Rope(batch, spec, spec.rope_offset, keys);
  pool_.Run(spec.kv_head_count, [&](int head, int) {
    for (const Run& run : batch.runs) {
      for (int i = 0; i < run.row_count; ++i) {
        const int position = run.first_position + i;
        const auto head_of = [&](Tensor tensor) {
          return std::span(tensor.row(run.first_row + i) + head * spec.head_size, spec.head_size);
        };
        if (SumsAsTensorCores(precision_)) {
          for (float& key : head_of(keys)) key = ToOperand(key);
          for (float& value : head_of(values)) value = ToValueOperand(value);
        }
        StoreInPage(head_of(keys), head_of(values), pages,
                    run.PagesFor(spec)[position / kPageTokenCount], head,
                    position % kPageTokenCount);
      }
    }
  });
}

void CpuOps::Attend(const Batch& batch, const AttentionSpec& spec, const float* sinks,
                    Tensor queries, KvPages pages, Tensor output) {
  const int group_size = spec.query_head_count / spec.kv_head_count;
  const auto part_count_of = [&](const Run& run) {
    return CeilDivide(run.row_count * group_size, kAttentionTaskRowCount);
  };
  auto attend =
      attention_ == AttentionKernel::kFused ? kernels_.attend_fused : kernels_.attend_plainly;
  if (SumsAsTensorCores(precision_)) attend = kernels_.attend_as_tensor_cores;
  int part_count = 0;
  for (const Run& run : batch.runs) part_count += part_count_of(run);
  const int task_count = part_count * spec.kv_head_count;
  const AttentionSlicing slicing(batch, spec, task_count,
                                 attend == kernels_.attend_fused ? pool_.thread_count() : 1);
  using Stage = AttentionTask::Stage;
  const auto run_stage = [&](Stage stage, int slice_count, int index, int thread) {
    const int task = index / slice_count;
    // A run's last queries attend to the most positions, so their tasks start first.
    int part = part_count - 1 - task % part_count;
    const Run* run = batch.runs.data();
    while (part >= part_count_of(*run)) part -= part_count_of(*run++);
    const int first_query = part * kAttentionTaskRowCount;
    attend(
        {.precision = precision_,
         .spec = spec,
         .sinks = sinks,
         .run = *run,
         .queries = queries,
         .pages = pages,
         .output = output,
         .kv_head = task / part_count,
         .first_query = first_query,
         .query_count = std::min(kAttentionTaskRowCount, run->row_count * group_size - first_query),
         .stage = stage,
         .slice = index % slice_count,
         .slice_count = slice_count,
         .partials = stage == Stage::kWhole
                         ? nullptr
                         : &attention_partials_[task * slicing.task_float_count]},
        scratch_[thread]);
  };
  const int slice_count = slicing.slice_count;
  if (slice_count > 1) {
    pool_.Run(task_count * slice_count,
              [&](int index, int thread) { run_stage(Stage::kSlice, slice_count, index, thread); });
  }
  pool_.Run(task_count, [&](int index, int thread) {
    run_stage(slice_count > 1 ? Stage::kFold : Stage::kWhole, 1, index, thread);
  });
  Round(output);
}

void CpuOps::Recur(const Batch& batch, const RecurrentWeights& weights, Tensor inputs,
                   StateSlots slots, Tensor output) {
  const RecurrentSpec& spec = weights.spec;
  const auto view_of = [&](const Run& run) {
    return RecurrentRun{spec, run.states, slots, inputs.Rows(run.first_row, run.row_count),
                        run.first_position};
  };
  const int run_count = static_cast<int>(batch.runs.size());
  if (spec.is_delta()) {
    pool_.Run(run_count * spec.value_head_count, [&](int task, int thread) {
      const Run& run = batch.runs[task / spec.value_head_count];
      kernels_.delta_rule(weights, view_of(run), task % spec.value_head_count,
                          output.Rows(run.first_row, run.row_count), scratch_[thread]);
    });
  } else {
    ForEachRow(output, [&](int row) {
      const Run& run = std::ranges::upper_bound(batch.runs, row, {}, &Run::first_row)[-1];
      kernels_.convolve(weights, view_of(run), run.first_position + row - run.first_row, 0,
                        {output.row(row), static_cast<size_t>(spec.channel_count)});
    });
  }
  pool_.Run(run_count, [&](int index, int) {
    view_of(batch.runs[index]).KeepInputs([&](const float* from, float* to) {
      std::copy_n(from, spec.input_size(), to);
    });
  });
  Round(output);
}

void CpuOps::NormAndRoute(Tensor input, const Router& router, const Routes& routes) {
  const Tensor logits = router.logits;
  RmsNorm(input, router.norm, router.normed);
  Linear(router.normed, router.weights, Write::kReplace, logits);
  const size_t count = routes.spec.chosen_count;
  // The rows hold expert ids until a counting sort has placed them.
  ForEachRow(logits, [&](int token) {
    compute::Route(routes.spec, std::span(logits.row(token), logits.column_count),
                   {routes.rows + token * count, count}, {routes.weights + token * count, count});
  });
  const std::span<int> rows(routes.rows, logits.row_count * count);
  const std::span<int> first_rows(routes.first_rows, routes.spec.expert_count + 1);
  std::ranges::fill(first_rows, 0);
  for (const int expert : rows) ++first_rows[expert];
  std::partial_sum(first_rows.begin(), first_rows.end(), first_rows.begin());
  for (size_t choice = 0; choice < rows.size(); ++choice) {
    rows[choice] = --first_rows[rows[choice]];
    routes.tokens[rows[choice]] = static_cast<int>(choice / count);
  }
}

void CpuOps::GatedExpertLinear(Tensor input, const Routes& routes, const LinearWeights& weights,
                               const GateSpec& gate, Tensor scratch, Tensor output) {
  SelectRows(input, std::span(routes.tokens, scratch.row_count), scratch);
  ExpertLinear(scratch, routes, weights, output);
  Gate(gate, output);
}

void CpuOps::ExpertLinear(Tensor input, const Routes& routes, const LinearWeights& weights,
                          Tensor output) {
  Multiply(input, routes.first_rows, weights, Write::kReplace, output);
}

void CpuOps::Mix(Tensor outputs, const Routes& routes, Write write, Tensor sums) {
  const size_t count = routes.spec.chosen_count;
  ForEachRow(sums, [&](int token) {
    // Adding to -0 changes no value.
    if (write == Write::kReplace) std::fill_n(sums.row(token), sums.column_count, -0.f);
    kernels_.mix(outputs, {routes.rows + token * count, count}, routes.weights + token * count,
                 sums.row(token));
  });
  Round(sums);
}

void CpuOps::SelectRows(Tensor input, std::span<const int> rows, Tensor output) {
  ForEachRow(output, [&](int row) {
    std::copy_n(input.row(rows[row]), input.column_count, output.row(row));
  });
}

void CpuOps::Refine(Tensor input, const Refinement& refinement,
                    std::span<const SamplingQuery> queries, Tensor logits) {
  const LinearWeights weights = {refinement.head};
  pool_.Run(logits.row_count, [&](int row, int thread) {
    const std::span<int> panels(&panels_[thread * max_logit_count_], max_logit_count_);
    const int count = row < refinement.estimated_row_count
                          ? ListLivePanels(kernels_, std::span(input.row(row), input.column_count),
                                           refinement.bounds, queries[row], logits.row(row), panels)
                          : ListAllowedPanels(*queries[row].mask, kernels_.panel_width, panels);
    for (const int panel : panels.first(count)) {
      kernels_.linear({.precision = precision_,
                       .input = input.Rows(row, 1),
                       .weights = weights,
                       .write = Write::kReplace,
                       .output = logits.Rows(row, 1),
                       .first_panel = panel,
                       .panel_count = 1},
                      scratch_[thread]);
      if (refinement.bounds.logit_cap == 0) continue;
      const int first = panel * kernels_.panel_width;
      const std::span own(logits.row(row) + first,
                          std::min(kernels_.panel_width, logits.column_count - first));
      kernels_.apply({Elementwise::Kind::kCap, refinement.bounds.logit_cap}, own.data(), own, own);
    }
  });
}

void CpuOps::Sample(Tensor logits, std::span<const SamplingQuery> queries,
                    std::span<Choice> choices) {
  pool_.Run(logits.row_count, [&](int row, int thread) {
    choices[row] = SampleRow(kernels_, {logits.row(row), static_cast<size_t>(logits.column_count)},
                             queries[row],
                             {{&candidates_[thread * max_logit_count_], max_logit_count_},
                              &raw_logits_[thread * max_logit_count_]});
  });
}

}  // namespace lockstep::compute
