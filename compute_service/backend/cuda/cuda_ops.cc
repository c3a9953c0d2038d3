#include "compute_service/backend/cuda/cuda_ops.h"

#include "compute_service/backend/cuda/products.h"

namespace lockstep::compute::cuda {
namespace {

// With more sums than this, cuBLASLt is called on a few rows at a time.
constexpr size_t kMaxBlasSumCount = size_t{64} << 20;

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

}  // namespace

absl::StatusOr<std::unique_ptr<CudaOps>> CudaOps::Create(Gpu& gpu, const DeviceSpec& spec) {
  const size_t query_count = spec.max_query_count;
  ASSIGN_OR_RETURN(const BatchSender sender, BatchSender::Create(gpu, spec));
  ASSIGN_OR_RETURN(const Staging rows, Staging::Create(gpu, sizeof(int) * query_count));
  ASSIGN_OR_RETURN(const Staging refined, Staging::Create(gpu, QuerySizeBytes(spec)));
  ASSIGN_OR_RETURN(const Staging queries, Staging::Create(gpu, QuerySizeBytes(spec)));
  std::unique_ptr<CudaOps> ops(new CudaOps(gpu, spec, sender, rows, refined, queries));

  if (Has16Bits(spec.precision)) {
    ASSIGN_OR_RETURN(ops->blas_, Blas::Load(gpu));
  }
  if (spec.precision != Precision::kFp32) {
    const size_t size_bytes = NarrowInputSizeBytes(spec.max_row_count, spec.max_input_count);
    ASSIGN_OR_RETURN(ops->narrow_input_, gpu.AllocateArray<uint4>(size_bytes / sizeof(uint4)));
  }
  const size_t chunk_count = query_count * CeilDivide(spec.max_logit_count, kChunkTokenCount);
  ASSIGN_OR_RETURN(ops->ticket_, gpu.AllocateArray<int>(1));
  ASSIGN_OR_RETURN(ops->chunk_summaries_, gpu.AllocateArray<ChunkSummary>(chunk_count));
  ASSIGN_OR_RETURN(ops->chunk_bounds_, gpu.AllocateArray<ChunkBounds>(chunk_count));
  ASSIGN_OR_RETURN(ops->floors_, gpu.AllocateArray<Floors>(query_count));
  ASSIGN_OR_RETURN(ops->choices_, gpu.AllocateArray<Choice>(query_count));
  ASSIGN_OR_RETURN(void* pinned_choices, gpu.AllocatePinned(sizeof(Choice) * query_count));
  ops->pinned_choices_ = static_cast<Choice*>(pinned_choices);
  return ops;
}

absl::Status CudaOps::Prepare(const PackedMatrix& matrix) {
  if (matrix.input_order != nullptr && reordered_input_ == nullptr) {
    ASSIGN_OR_RETURN(reordered_input_, gpu_.AllocateArray<float>(size_t{1} * spec_.max_row_count *
                                                                 spec_.max_input_count));
  }
  if (matrix.layout != Layout::kRows) return absl::OkStatus();
  const size_t width = size_t{kPanelWidth} * matrix.panel_count;
  const size_t count = std::min(width * spec_.max_row_count, kMaxBlasSumCount);
  if (count > blas_sums_.size()) {
    ASSIGN_OR_RETURN(float* sums, gpu_.AllocateArray<float>(count));
    gpu_.Free(blas_sums_.data());
    blas_sums_ = {sums, count};
  }
  return absl::OkStatus();
}

void CudaOps::Tune(Tuning tuning) {
  tuning_ = std::move(tuning);
  gpu_.queue().overlaps_kernels = tuning_.overlap != 0 && gpu_.can_overlap_kernels();
  gpu_.queue().prefetch_bytes = gpu_.cache_size_bytes() / 100 * tuning_.prefetch_percent;
}

const BatchView& CudaOps::SendBatch(const Batch& batch) {
  return batch_ = sender_.Send(batch, tuning_.split_row_count);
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

void CudaOps::Apply(const Elementwise& function, Tensor x, Tensor y, Tensor output) {
  cuda::Apply(context(), function, x, y, output);
}

Product CudaOps::ProductOf(Tensor input, const LinearCall& call, Tensor output) const {
  const Matrix& matrix = call.weights.matrix;
  return {.input = input,
          .input_rows = call.input_rows,
          .first_rows = call.routes == nullptr ? nullptr : call.routes->first_rows,
          .matrix = {matrix, spec_.precision},
          .bias = call.weights.bias,
          .write = call.write,
          .gate = call.gate == nullptr ? GateSpec() : *call.gate,
          .output = matrix.is_gated ? output.Columns(0, output.column_count / 2) : output,
          .precision = precision(),
          .narrow_input = narrow_input_};
}

void CudaOps::MultiplyByBlas(const Product& product) {
  const size_t width = size_t{kPanelWidth} * product.matrix.panel_count;
  const int step = static_cast<int>(blas_sums_.size() / width);
  for (int first = 0; first < product.input.row_count && gpu_.queue().ok(); first += step) {
    const int count = std::min(step, product.input.row_count - first);
    Product part = product;
    part.input = product.input.Rows(first, count);
    part.output = product.output.Rows(first, count);
    NarrowForBlas(gpu_.queue(), part);
    gpu_.Fail(blas_->Multiply(part.matrix, narrow_input_, count, blas_sums_.data(), 0));
    WriteSums(gpu_.queue(), part, blas_sums_.data());
  }
}

void CudaOps::Multiply(Product product) {
  if (product.matrix.input_order != nullptr) {
    const int width = product.matrix.input_count;
    const Tensor reordered = {reordered_input_, product.output.row_count, width, size_t{1} * width};
    ReorderInputs(gpu_.queue(), product, reordered);
    product.input = reordered;
    product.input_rows = nullptr;
  }
  if (product.matrix.layout == Layout::kRows && Has16Bits(product.precision)) {
    return MultiplyByBlas(product);
  }
  cuda::Multiply(gpu_.queue(), tuning_, product);
}

void CudaOps::RunLinear(Tensor input, const LinearCall& call, Tensor output) {
  call.weights.ForEachPart(output, [&](const LinearWeights& part, Tensor columns) {
    Multiply(
        ProductOf(input, {part, call.write, call.gate, call.routes, call.input_rows}, columns));
  });
  if (call.gate != nullptr && !call.weights.matrix.is_gated) Gate(context(), *call.gate, output);
}

void CudaOps::Linear(Tensor input, const LinearWeights& weights, Write write, Tensor output) {
  RunLinear(input, {weights, write}, output);
}

void CudaOps::GatedLinear(Tensor input, const LinearWeights& weights, const GateSpec& gate,
                          Tensor output) {
  RunLinear(input, {.weights = weights, .gate = &gate}, output);
}

void CudaOps::RopeAndStoreKv(const Batch& /*batch*/, const AttentionSpec& spec, Tensor queries,
                             Tensor keys, Tensor values, KvPages pages) {
  cuda::RopeAndStoreKv(context(), batch_, spec, queries, keys, values, pages);
}

void CudaOps::Attend(const Batch& /*batch*/, const AttentionSpec& spec, const float* sinks,
                     Tensor queries, KvPages pages, Tensor output) {
  const Attention attention = {batch_, spec,   sinks,       queries,
                               pages,  output, precision(), sender_.partials()};
  auto attend = spec_.attention == AttentionKernel::kPlain ? AttendPlainly : AttendFused;
  if (SumsAsTensorCores(spec_.precision)) attend = AttendOnTensorCores;
  attend(gpu_.queue(), attention);
  FoldPartials(gpu_.queue(), attention);
}

void CudaOps::Recur(const Batch& /*batch*/, const RecurrentWeights& weights, Tensor inputs,
                    StateSlots slots, Tensor output) {
  cuda::Recur(gpu_.queue(), {batch_, weights, inputs, slots, output, precision()});
}

void CudaOps::NormAndRoute(Tensor input, const Router& router, const Routes& routes) {
  const Product product = ProductOf(router.normed, {router.weights}, router.logits);
  if (input.row_count <= tuning_.fused_router_row_count &&
      product.matrix.type == NumberType::kBf16 && product.matrix.layout != Layout::kRows) {
    return cuda::NormAndRoute(gpu_.queue(), input, router.norm, product, routes, ticket_);
  }
  RmsNorm(input, router.norm, router.normed);
  Multiply(product);
  Route(gpu_.queue(), router.logits, routes, ticket_);
}

void CudaOps::GatedExpertLinear(Tensor input, const Routes& routes, const LinearWeights& weights,
                                const GateSpec& gate, Tensor /*scratch*/, Tensor output) {
  RunLinear(input,
            {.weights = weights, .gate = &gate, .routes = &routes, .input_rows = routes.tokens},
            output);
}

void CudaOps::ExpertLinear(Tensor input, const Routes& routes, const LinearWeights& weights,
                           Tensor output) {
  RunLinear(input, {.weights = weights, .routes = &routes}, output);
}

void CudaOps::Mix(Tensor outputs, const Routes& routes, Write write, Tensor sums) {
  cuda::Mix(context(), outputs, routes, write, sums);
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
                              chunk_bounds_,
                              floors_,
                              logits});
}

void CudaOps::Sample(Tensor logits, std::span<const SamplingQuery> queries,
                     std::span<Choice> choices) {
  // An error is sticky, and is reported later.
  if (!awaited_choices_.empty()) Finish().IgnoreError();
  const QueryView* views = Stage(queries, query_staging_);
  query_staging_.SendAhead();
  size_t most_adjustments = 0;
  bool needs_masses = false;
  for (const SamplingQuery& query : queries) {
    most_adjustments = std::max(most_adjustments, query.adjustments.size());
    needs_masses |= query.spec.temperature > 0 || query.spec.top_logprob_count;
  }
  Adjust(gpu_.queue(), logits, views, static_cast<int>(most_adjustments));
  cuda::Sample(gpu_.queue(), {logits, views, needs_masses, chunk_summaries_, choices_});
  gpu_.Copy(pinned_choices_, choices_, choices.size_bytes());
  awaited_choices_ = choices;
}

}  // namespace lockstep::compute::cuda
