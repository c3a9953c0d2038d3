#include "compute_service/engine/devices.h"

#include "common/base/machine.h"
#include "compute_service/backend/cpu/cpu_device.h"
#include "compute_service/backend/self_test/self_test.h"
#include "compute_service/model/activations.h"

namespace lockstep::compute {
namespace {

int64_t SizeBytesOf(const StoredMatrix& matrix) {
  return std::ssize(matrix.values.bytes) + (matrix.scales ? std::ssize(matrix.scales->bytes) : 0);
}

// The weights of the experts that one token does not choose.
int64_t UnchosenBytes(const StoredLayer& layer, const RoutingSpec& routing) {
  if (!layer.router) return 0;
  int64_t size_bytes = 0;
  for (const StoredLinear* experts : {&layer.gate_up, &layer.down}) {
    for (const StoredMatrix& matrix : experts->weights) size_bytes += SizeBytesOf(matrix);
  }
  return size_bytes / routing.expert_count * (routing.expert_count - routing.chosen_count);
}

void AddMatrixTypes(const TensorTotals& totals, ModelNeeds& needs) {
  for (const NumberType type : totals.matrix_types) {
    const WeightFormat format = FormatOf(type);
    needs.has_int8_products |= format.has_int8_products;
    needs.prefers_int8 |= format.has_int8_products && (format.is_grouped() || totals.is_gguf);
    if (format.is_grouped()) needs.grouped_types.push_back(type);
  }
}

ModelNeeds NeedsOf(const Checkpoint& checkpoint) {
  ModelNeeds needs = {.spec = checkpoint.spec,
                      .weight_size_bytes = checkpoint.totals.size_bytes,
                      .head_type = checkpoint.head_matrix().values.type,
                      .token_read_bytes = TokenReadBytes(checkpoint)};
  AddMatrixTypes(checkpoint.totals, needs);
  return needs;
}

absl::StatusOr<Plan> PlanWithDraft(const EngineOptions& options, ModelNeeds needs,
                                   DraftModelKind kind, const ModelNeeds& draft,
                                   const MachineFacts& machine) {
  needs.draft_kind = kind;
  needs.draft = &draft;
  return ResolvePlan(options, needs, machine);
}

// Adds the head to `plan`, unless that would cost the model more than some cache.
void TryPredictionHead(const EngineOptions& options, const ModelNeeds& needs,
                       const StoredPredictionHead& head, const MachineFacts& machine, Plan& plan) {
  ModelNeeds own = {.spec = head.spec, .weight_size_bytes = head.totals.size_bytes};
  AddMatrixTypes(head.totals, own);
  // The model's precision may then be one that cannot run such weights.
  if (!own.grouped_types.empty() && needs.grouped_types.empty()) return;
  absl::StatusOr<Plan> with_head =
      PlanWithDraft(options, needs, DraftModelKind::kPredictionHead, own, machine);
  const auto sizes_of = [](const Plan& each) {
    return std::tuple(each.context_token_count, each.prefill_chunk_token_count,
                      each.certified_head);
  };
  // The recurrent states take a share of the spare memory, so the batch may shrink a little.
  if (!with_head.ok() || sizes_of(*with_head) != sizes_of(plan) ||
      with_head->max_batch_count < plan.max_batch_count * 9 / 10) {
    return;
  }
  plan = *std::move(with_head);
  for (const NumberType type : own.grouped_types) {
    if (std::ranges::count(plan.grouped_types, type) == 0) plan.grouped_types.push_back(type);
  }
}

}  // namespace

int64_t TokenReadBytes(const Checkpoint& checkpoint) {
  int64_t size_bytes = checkpoint.totals.size_bytes;
  if (checkpoint.head) size_bytes -= SizeBytesOf(checkpoint.embedding.weights[0]);
  if (checkpoint.layer_inputs) size_bytes -= SizeBytesOf(checkpoint.layer_inputs->first.weights[0]);
  for (const StoredLayer& layer : checkpoint.layers)
    size_bytes -= UnchosenBytes(layer, checkpoint.spec.routing);
  return size_bytes;
}

int64_t TokenReadBytes(const Checkpoint& checkpoint, const StoredPredictionHead& head) {
  return head.totals.size_bytes - UnchosenBytes(head.layer, head.spec.routing) +
         SizeBytesOf(checkpoint.head_matrix());
}

absl::StatusOr<Plan> PlanForThisMachine(const EngineOptions& options, const Checkpoint& checkpoint,
                                        const Checkpoint* draft) {
  MachineFacts machine = {.isas = SupportedIsas(),
                          .cpu_count = UsableCpuCount(),
                          .available_memory_bytes = AvailableMemoryBytes()};
  if (MayUseGpu(options)) machine.gpu = FindGpu();
  const ModelNeeds needs = NeedsOf(checkpoint);
  if (draft != nullptr)
    return PlanWithDraft(options, needs, DraftModelKind::kSeparate, NeedsOf(*draft), machine);
  ASSIGN_OR_RETURN(Plan plan, ResolvePlan(options, needs, machine));
  if (plan.drafts && checkpoint.prediction_head.ok())
    TryPredictionHead(options, needs, *checkpoint.prediction_head, machine, plan);
  return plan;
}

absl::StatusOr<Plan> PlanForDraftModel(const Plan& model_plan, const Checkpoint& draft) {
  const ModelNeeds needs = NeedsOf(draft);
  EngineOptions options = {
      .device = std::string(model_plan.device()),
      .kv_type = std::string(NameOf(model_plan.kv.type)),
      .max_batch_count = std::min(model_plan.max_batch_count, kMaxDraftedSequenceCount),
      .prefill_chunk_token_count = kDraftChunkTokenCount,
      .kv_token_count = model_plan.kv_token_count(),
      .context_token_count =
          std::min(model_plan.context_token_count, draft.spec.context_token_count),
      .gpu_tuning = model_plan.gpu_tuning,
      .margin = 0,
      .no_drafts = true,
      .no_prefix_cache = model_plan.prefix_page_count == 0,
      .no_packed_weights = !model_plan.packed_weights};
  if (!options.no_prefix_cache) {
    options.prefix_token_count = model_plan.prefix_page_count * kPageTokenCount;
    options.prefix_state_count = kDraftSavedStateCount;
  }
  // On a GPU the model's precision may use the tensor cores, which the default does not.
  if (model_plan.gpu && needs.grouped_types.empty() && model_plan.precision != Precision::kInt8)
    options.precision = NameOf(model_plan.precision);
  constexpr int64_t kAmpleBytes = int64_t{1} << 60;
  MachineFacts machine = {.isas = {model_plan.isa},
                          .cpu_count = model_plan.thread_count,
                          .available_memory_bytes = kAmpleBytes};
  if (model_plan.gpu) {
    machine.gpu = *model_plan.gpu;
    machine.gpu->free_bytes = machine.gpu->total_bytes = kAmpleBytes;
  }
  ASSIGN_OR_RETURN(Plan plan, ResolvePlan(options, needs, machine));
  plan.certified_head = false;  // A guess comes with its probability, which needs every logit.
  return plan;
}

bool IsForAnotherGpu(std::string_view precision) {
  for (const Precision mode : {Precision::kBf16Hopper, Precision::kBf16Ampere}) {
    if (precision != NameOf(mode)) continue;
    const absl::StatusOr<GpuFacts> gpu = FindGpu();
    return gpu.ok() && gpu->tensor_core_mode() != mode;
  }
  return false;
}

DeviceSpec DeviceSpecFor(const Plan& plan, const ModelSpec& model) {
  return {.precision = plan.precision,
          .attention = plan.attention,
          .max_logit_count = model.token_count,
          .max_row_count = plan.max_row_count() * Activations::LinearRowCount(model),
          .max_input_count = std::max(
              Activations::LinearInputCount(model),
              plan.draft_model == DraftModelKind::kPredictionHead ? 2 * model.hidden_size : 0),
          .max_token_count = plan.max_row_count(),
          .max_run_count = plan.max_batch_count,
          .max_query_count = plan.max_query_count(),
          .max_position_count = plan.context_token_count,
          .query_head_count = model.MaxOverLayers(&LayerSpec::query_head_count),
          .head_size = model.MaxOverLayers(&LayerSpec::head_size),
          .cache_group_count = static_cast<int>(plan.kv.groups.size()),
          .rope_table_count = static_cast<int>(model.RopeTables().size()),
          .tuning = plan.gpu_tuning};
}

absl::StatusOr<std::unique_ptr<Device>> CreateDevice(const Plan& plan, const ModelSpec& model,
                                                     std::shared_ptr<ThreadPool> threads) {
  const DeviceSpec spec = DeviceSpecFor(plan, model);
  if (!plan.gpu) {
    return CreateCpuDevice({.isa = plan.isa,
                            .thread_count = plan.thread_count,
                            .packs_weights = plan.packed_weights,
                            .threads = std::move(threads)},
                           spec);
  }
  absl::Status tested = RunSelfTest({.precision = plan.precision,
                                     .attention = plan.attention,
                                     .tuning = plan.gpu_tuning,
                                     .grouped_types = plan.grouped_types})
                            .status();
  if (absl::IsInvalidArgument(tested)) return tested;
  RETURN_IF_ERROR(
      At(fmt::format("the {} failed its self-test (--device cpu does without it)", plan.gpu->name),
         tested));
  return CreateCudaDevice(spec);
}

}  // namespace lockstep::compute
