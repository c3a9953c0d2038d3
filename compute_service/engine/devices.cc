#include "compute_service/engine/devices.h"

#include "common/base/machine.h"
#include "compute_service/backend/cpu/cpu_device.h"
#include "compute_service/backend/self_test/self_test.h"
#include "compute_service/model/activations.h"

namespace lockstep::compute {

absl::StatusOr<Plan> PlanForThisMachine(const EngineOptions& options,
                                        const Checkpoint& checkpoint) {
  MachineFacts machine = {.isas = SupportedIsas(),
                          .cpu_count = UsableCpuCount(),
                          .available_memory_bytes = AvailableMemoryBytes()};
  if (MayUseGpu(options)) machine.gpu = FindGpu();
  const TensorTotals& totals = checkpoint.totals;
  ModelNeeds needs = {
      .spec = checkpoint.spec,
      .weight_size_bytes = totals.size_bytes,
      .has_quantized_head = FormatOf(checkpoint.head_matrix().values.type).is_quantized()};
  for (const NumberType type : totals.matrix_types) {
    const WeightFormat format = FormatOf(type);
    needs.has_int8_products |= format.has_int8_products;
    needs.prefers_int8 |= format.has_int8_products && (format.is_grouped() || totals.is_gguf);
    if (format.is_grouped()) needs.grouped_types.push_back(type);
  }
  return ResolvePlan(options, needs, machine);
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
          .max_input_count = Activations::LinearInputCount(model),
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

absl::StatusOr<std::unique_ptr<Device>> CreateDevice(const Plan& plan, const ModelSpec& model) {
  const DeviceSpec spec = DeviceSpecFor(plan, model);
  if (!plan.gpu) return CreateCpuDevice({plan.isa, plan.thread_count}, spec);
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
