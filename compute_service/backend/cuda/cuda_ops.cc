#include "compute_service/backend/cuda/cuda_ops.h"

#include <bit>

namespace lockstep::compute::cuda {
namespace {

// In floats. Past these, attention and cuBLASLt take some rows at a time.
constexpr size_t kMaxAttentionScratchCount = size_t{32} << 20;
constexpr size_t kMaxBlasSumCount = size_t{16} << 20;

// A power of two, so that few graphs serve all lengths.
int BlockBound(int position_count) {
  return static_cast<int>(std::bit_ceil<uint32_t>(CeilDivide(position_count, kAttentionBlockSize)));
}

size_t BatchSizeBytes(const DeviceSpec& spec) {
  const size_t each_run = 1 + 2 * CeilDivide<size_t>(spec.max_position_count, kPageTokenCount);
  const size_t each_token = 4 + spec.head_size;
  return sizeof(int) * (each_run * spec.max_run_count + each_token * spec.max_token_count) +
         8 * Staging::kAlignmentBytes;
}

size_t QuerySizeBytes(const DeviceSpec& spec) {
  const size_t mask_bytes = CeilDivide<size_t>(spec.max_logit_count, 8);
  return spec.max_query_count * (sizeof(QueryView) + mask_bytes + 4 * Staging::kAlignmentBytes) +
         spec.max_logit_count * (sizeof(Adjustment) + sizeof(float));
}

// Starts the staging anew. Returns where the views will be on the device.
const QueryView* Stage(std::span<const SamplingQuery> queries, Staging& staging) {
  staging.Clear();
  const auto views = staging.Add<QueryView>(queries.size());
  for (size_t row = 0; row < queries.size(); ++row) {
    // Requests without a constraint share one mask.
    const TokenMask* mask = queries[row].mask;
    const bool is_shared = row > 0 && mask == queries[row - 1].mask;
    const std::span<const Adjustment> adjustments = queries[row].adjustments;
    QueryView& view = views.on_host[row];
    view = {
        .query = queries[row],
        .mask_words = is_shared ? views.on_host[row - 1].mask_words : staging.Add(mask->words()),
        .mask_token_count = mask->token_count(),
        .raw_logits = const_cast<float*>(staging.Add<float>(adjustments.size()).on_device)};
    view.query.adjustments = {staging.Add(adjustments), adjustments.size()};
  }
  return views.on_device;
}

absl::StatusOr<std::span<float>> AllocateFloats(Gpu& gpu, size_t count) {
  ASSIGN_OR_RETURN(void* data, gpu.Allocate(sizeof(float) * count));
  return std::span(static_cast<float*>(data), count);
}

}  // namespace

absl::StatusOr<std::unique_ptr<CudaOps>> CudaOps::Create(Gpu& gpu, const DeviceSpec& spec) {
  const size_t run_count = spec.max_run_count;
  const size_t query_count = spec.max_query_count;
  ASSIGN_OR_RETURN(const Staging batch, Staging::Create(gpu, BatchSizeBytes(spec)));
  ASSIGN_OR_RETURN(const Staging rows, Staging::Create(gpu, sizeof(int) * query_count));
  ASSIGN_OR_RETURN(const Staging refined, Staging::Create(gpu, QuerySizeBytes(spec)));
  ASSIGN_OR_RETURN(const Staging queries, Staging::Create(gpu, QuerySizeBytes(spec)));
  std::unique_ptr<CudaOps> ops(new CudaOps(gpu, spec, batch, rows, refined, queries));

  if (Has16Bits(spec.precision)) {
    ASSIGN_OR_RETURN(ops->blas_, Blas::Load(gpu));
  }
  if (spec.precision != Precision::kFp32) {
    ASSIGN_OR_RETURN(ops->narrow_input_,
                     gpu.Allocate(spec.max_row_count * NarrowRowSizeBytes(spec.max_input_count)));
  }
  const size_t scratch_count = AttentionScratchCount(
      run_count * spec.query_head_count, BlockBound(spec.max_position_count), spec.head_size);
  ASSIGN_OR_RETURN(ops->attention_scratch_,
                   AllocateFloats(gpu, std::min(scratch_count, kMaxAttentionScratchCount)));
  ASSIGN_OR_RETURN(void* floors, gpu.Allocate(sizeof(RowFloors) * query_count));
  ops->floors_ = static_cast<RowFloors*>(floors);
  ASSIGN_OR_RETURN(void* choices, gpu.Allocate(sizeof(Choice) * query_count));
  ASSIGN_OR_RETURN(void* pinned_choices, gpu.AllocatePinned(sizeof(Choice) * query_count));
  ops->choices_ = static_cast<Choice*>(choices);
  ops->pinned_choices_ = static_cast<Choice*>(pinned_choices);
  return ops;
}

absl::Status CudaOps::Prepare(const PackedMatrix& matrix) {
  if (matrix.layout != Layout::kRows) return absl::OkStatus();
  const size_t width = size_t{kPanelWidth} * matrix.panel_count;
  const size_t count = std::min(width * spec_.max_row_count, kMaxBlasSumCount);
  if (count > blas_sums_.size()) {
    ASSIGN_OR_RETURN(blas_sums_, AllocateFloats(gpu_, count));
  }
  return blas_->Prepare(matrix, spec_.max_row_count);
}

const BatchView& CudaOps::SendBatch(const Batch& batch) {
  const size_t row_count = batch.tokens.size();
  size_t page_count = 0;
  int position_count = 0;
  for (const Run& run : batch.runs) {
    page_count += run.pages.size() + run.window_pages.size();
    position_count = std::max(position_count, run.first_position + run.row_count);
  }

  Staging& staging = batch_staging_;
  staging.Clear();
  const auto first_rows = staging.Add<int>(batch.runs.size() + 1);
  const auto positions = staging.Add<int>(row_count);
  const auto tables = staging.Add<int>(row_count);
  const auto window_tables = staging.Add<int>(row_count);
  batch_ = {.row_count = static_cast<int>(row_count),
            .run_count = static_cast<int>(batch.runs.size()),
            .max_block_count = BlockBound(position_count),
            .first_rows = first_rows.on_device,
            .tokens = staging.Add(batch.tokens),
            .positions = positions.on_device,
            .tables = tables.on_device,
            .window_tables = window_tables.on_device,
            .rope = staging.Add(batch.rope)};
  const auto pages = staging.Add<int>(page_count);  // Last, since only its size is free to change.
  batch_.pages = pages.on_device;

  int* next_page = pages.on_host;
  const auto add_table = [&](const Run& run, std::span<const int> table, int* starts) {
    std::fill_n(starts + run.first_row, run.row_count, static_cast<int>(next_page - pages.on_host));
    next_page = std::ranges::copy(table, next_page).out;
  };
  int* next_run = first_rows.on_host;
  for (const Run& run : batch.runs) {
    *next_run++ = run.first_row;
    for (int i = 0; i < run.row_count; ++i) {
      positions.on_host[run.first_row + i] = run.first_position + i;
    }
    add_table(run, run.pages, tables.on_host);
    add_table(run, run.window_pages, window_tables.on_host);
  }
  *next_run = batch_.row_count;
  staging.Send();
  return batch_;
}

absl::Status CudaOps::Finish() {
  const std::span<Choice> choices = std::exchange(awaited_choices_, {});
  RETURN_IF_ERROR(gpu_.Synchronize());
  std::copy_n(pinned_choices_, choices.size(), choices.begin());
  return absl::OkStatus();
}

void CudaOps::Embed(const Batch& /*batch*/, const Matrix& table, Tensor output) {
  cuda::Embed(gpu_.queue(), batch_, {table, spec_.precision}, output);
}

void CudaOps::RmsNorm(Tensor input, const NormWeights& norm, Tensor output) {
  cuda::RmsNorm(context(), input, norm, output);
}

void CudaOps::MultiplyByBlas(const Product& product) {
  const size_t width = size_t{kPanelWidth} * product.matrix.panel_count;
  const int step = static_cast<int>(blas_sums_.size() / width);
  for (int first = 0; first < product.input.row_count && gpu_.queue().ok(); first += step) {
    const int count = std::min(step, product.input.row_count - first);
    Product part = product;
    part.input = product.input.Rows(first, count);
    part.output = product.output.Rows(first, count);
    NarrowInput(gpu_.queue(), part, narrow_input_);
    gpu_.Fail(blas_->Multiply(part.matrix, narrow_input_, count, blas_sums_.data()));
    WriteSums(gpu_.queue(), part, blas_sums_.data());
  }
}

void CudaOps::Multiply(Tensor input, const int* first_rows, const LinearWeights& weights,
                       Write write, Tensor output) {
  const Product product = {.input = input,
                           .first_rows = first_rows,
                           .matrix = {weights.matrix, spec_.precision},
                           .bias = weights.bias,
                           .write = write,
                           .output = output,
                           .precision = rounded()};
  switch (product.matrix.layout) {
    case Layout::kLanes:
      return MultiplyInFp32(gpu_.queue(), product);
    case Layout::kFragments:
      return MultiplyInInt8(gpu_.queue(), product, narrow_input_);
    case Layout::kRows:
      if (rounding_ == Rounding::kNone) return MultiplyInFp32(gpu_.queue(), product);
      return MultiplyByBlas(product);
  }
}

void CudaOps::Linear(Tensor input, const LinearWeights& weights, Write write, Tensor output) {
  Multiply(input, nullptr, weights, write, output);
}

void CudaOps::Rope(const Batch& /*batch*/, const AttentionSpec& spec, Tensor heads) {
  cuda::Rope(context(), batch_, spec.head_size, heads);
}

void CudaOps::StoreKv(const Batch& /*batch*/, const AttentionSpec& spec, Tensor keys, Tensor values,
                      KvPages pages) {
  cuda::StoreKv(gpu_.queue(), batch_, spec, keys, values, pages);
}

void CudaOps::Attend(const Batch& /*batch*/, const AttentionSpec& spec, const float* sinks,
                     Tensor queries, KvPages pages, Tensor output) {
  const Attention attention = {batch_, spec, sinks, queries, pages, output, rounded()};
  if (spec_.attention == AttentionKernel::kPlain) return AttendPlainly(gpu_.queue(), attention);
  AttendFused(gpu_.queue(), attention, attention_scratch_);
}

void CudaOps::Gate(const GateSpec& spec, Tensor gate, Tensor up) {
  cuda::Gate(context(), spec, gate, up);
}

void CudaOps::Route(Tensor logits, const Routes& routes) {
  cuda::Route(gpu_.queue(), logits, routes);
}

void CudaOps::Dispatch(Tensor input, const Routes& routes, Tensor output) {
  cuda::Dispatch(gpu_.queue(), input, routes, output);
}

void CudaOps::ExpertLinear(Tensor input, const Routes& routes, const LinearWeights& weights,
                           Tensor output) {
  Multiply(input, routes.first_rows, weights, Write::kReplace, output);
}

void CudaOps::Mix(Tensor outputs, const Routes& routes, Tensor residual) {
  cuda::Mix(context(), outputs, routes, residual);
}

void CudaOps::SelectRows(Tensor input, std::span<const int> rows, Tensor output) {
  row_staging_.Clear();
  const int* on_device = row_staging_.Add(rows);
  row_staging_.Send();
  cuda::SelectRows(gpu_.queue(), input, on_device, output);
}

void CudaOps::Refine(Tensor input, const Refinement& refinement,
                     std::span<const SamplingQuery> queries, Tensor logits) {
  const QueryView* views = Stage(queries, refine_staging_);
  refine_staging_.Send();
  cuda::Refine(gpu_.queue(), {input,
                              {refinement.head, spec_.precision},
                              refinement.bounds,
                              refinement.estimated_row_count,
                              views,
                              floors_,
                              logits});
}

void CudaOps::Sample(Tensor logits, std::span<const SamplingQuery> queries,
                     std::span<Choice> choices) {
  if (!awaited_choices_.empty()) Finish().IgnoreError();  // An error lasts.
  const QueryView* views = Stage(queries, query_staging_);
  query_staging_.SendAhead();
  size_t most_adjustments = 0;
  for (const SamplingQuery& query : queries) {
    most_adjustments = std::max(most_adjustments, query.adjustments.size());
  }
  Adjust(gpu_.queue(), logits, views, static_cast<int>(most_adjustments));
  cuda::Sample(gpu_.queue(), logits, views, choices_);
  gpu_.Copy(pinned_choices_, choices_, choices.size_bytes());
  awaited_choices_ = choices;
}

}  // namespace lockstep::compute::cuda
