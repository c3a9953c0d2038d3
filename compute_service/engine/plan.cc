#include "compute_service/engine/plan.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "compute_service/engine/memory_plan.h"

namespace lockstep::compute {
namespace {

constexpr int kMaxThreadCount = 1024;
constexpr int kMaxBatchCount = 4096;
constexpr int kMaxSavedStateCount = 1 << 16;
// The share of a GPU's memory that the model and the KV cache may use.
constexpr double kDefaultGpuMemoryFraction = 0.9;

struct PassSizes {
  int batch_count;
  int chunk_token_count;
};
constexpr PassSizes kSmallPasses = {32, 512};
// For a GPU that has the memory for them beside a whole context.
constexpr PassSizes kLargePasses = {256, 2048};

// A difference of logits. docs/divergence.md has the measurements behind it.
constexpr double kDefaultMargin = 0.13;

// The least share of a token's bytes that the certified head must save on a CPU. Below that,
// bounding and refining the estimates takes the gain back.
constexpr double kMinCertifiedSaving = 0.03;
constexpr double kPackedShare = 0.75;

// Each list is in the order of its enum.
constexpr auto kPrecisionNames =
    std::to_array<std::string_view>({"fp32", "int8", "bf16", "fp16", "bf16-hopper", "bf16-ampere"});
constexpr auto kKvTypeNames = std::to_array<std::string_view>({"fp32", "bf16", "int8"});
constexpr auto kAttentionNames = std::to_array<std::string_view>({"fused", "plain"});
constexpr auto kSettingNames = std::to_array<std::string_view>(
    {"precision", "attention", "kv_type", "isa", "context", "device", "threads", "margin", "head"});
constexpr auto kDeviceNames = std::to_array<std::string_view>({"auto", "cpu", "cuda"});

// Returns the index of `value` in `names`.
template <typename Index = int>
absl::StatusOr<Index> OneOf(std::string_view flag, std::string_view value, const auto& names) {
  const auto found = std::ranges::find(names, value);
  if (found != names.end()) return static_cast<Index>(found - names.begin());
  return InvalidArgument("{} \"{}\" is not available here; use {}", flag, value,
                         fmt::join(names, " or "));
}

absl::Status CheckCount(std::string_view flag, std::optional<int> value, int max) {
  if (!value || (*value >= 1 && *value <= max)) return absl::OkStatus();
  return InvalidArgument("{} is {}, but must be from 1 to {}", flag, *value, max);
}

absl::Status CheckCounts(const EngineOptions& options, const ModelSpec& model) {
  RETURN_IF_ERROR(CheckCount("--threads", options.thread_count, kMaxThreadCount));
  RETURN_IF_ERROR(CheckCount("--max-batch", options.max_batch_count, kMaxBatchCount));
  RETURN_IF_ERROR(
      CheckCount("--prefill-chunk", options.prefill_chunk_token_count, kMaxPlannedCount));
  RETURN_IF_ERROR(CheckCount("--kv-tokens", options.kv_token_count, kMaxPlannedCount));
  RETURN_IF_ERROR(
      CheckCount("--prefix-cache-tokens", options.prefix_token_count, kMaxPlannedCount));
  RETURN_IF_ERROR(
      CheckCount("--prefix-cache-states", options.prefix_state_count, kMaxSavedStateCount));
  if ((options.prefix_token_count || options.prefix_state_count) && options.no_prefix_cache) {
    return InvalidArgument("--prefix-cache-{} cannot be used with --no-prefix-cache",
                           options.prefix_token_count ? "tokens" : "states");
  }
  RETURN_IF_ERROR(CheckCount("--max-queue", options.max_waiting_count, kMaxPlannedCount));
  if (options.context_token_count > model.context_token_count) {
    return InvalidArgument("--max-model-len is {}, but the model's context has {} tokens",
                           *options.context_token_count, model.context_token_count);
  }
  RETURN_IF_ERROR(CheckCount("--max-model-len", options.context_token_count, kMaxPlannedCount));
  if (options.kv_token_count && options.context_token_count > options.kv_token_count) {
    return InvalidArgument("--max-model-len is {}, but --kv-tokens holds only {}",
                           *options.context_token_count, *options.kv_token_count);
  }
  return absl::OkStatus();
}

absl::Status ChooseDevice(const EngineOptions& options, const MachineFacts& machine, Plan& plan) {
  std::vector<std::string> isas = machine.isas;
  isas.insert(isas.begin(), "auto");
  RETURN_IF_ERROR(OneOf("--device", options.device, kDeviceNames).status());
  RETURN_IF_ERROR(OneOf("--isa", options.isa, isas).status());
  if (options.device == "cuda" && options.isa != "auto") {
    return InvalidArgument("--isa is for the CPU, but --device is cuda");
  }
  if (options.device == "cuda" && !machine.gpu.ok()) {
    return InvalidArgument("--device \"cuda\" is not available here: {}",
                           Message(machine.gpu.status()));
  }
  if (MayUseGpu(options) && machine.gpu.ok()) {
    plan.gpu = *machine.gpu;
    plan.gpu_tuning = options.gpu_tuning;
    plan.thread_count = 0;
    if (options.thread_count) {
      plan.downgrades[Setting::kThreads] = "--threads has no effect, since the model runs on a GPU";
    }
    return absl::OkStatus();
  }
  if (MayUseGpu(options) && !absl::IsNotFound(machine.gpu.status())) {
    plan.downgrades[Setting::kDevice] =
        fmt::format("the model runs on the CPU, since the GPU cannot be used: {}",
                    Message(machine.gpu.status()));
  } else if (options.gpu_memory_fraction) {
    plan.downgrades[Setting::kDevice] =
        "--gpu-memory-fraction has no effect, since the model runs on the CPU";
  }
  plan.isa = options.isa == "auto" ? machine.isas.front() : options.isa;
  if (options.isa == "auto" && plan.isa == "scalar") {
    plan.downgrades[Setting::kIsa] =
        "this processor has none of AVX2, AVX-512 and NEON, so the kernels are scalar and slow";
  }
  return absl::OkStatus();
}

// The tensor-core modes also define attention, which they compute over BF16 keys and values.
absl::Status FitTensorCoreMode(const EngineOptions& options, const ModelSpec& model, Plan& plan) {
  const std::string_view name = NameOf(plan.precision);
  if (plan.gpu && plan.gpu->tensor_core_mode() != plan.precision) {
    return InvalidArgument("the {} cannot compute {}; use --precision {}, or --device cpu",
                           plan.gpu->name, name, NameOf(plan.gpu->tensor_core_mode()));
  }
  if (const int head_size = model.MaxOverLayers(&LayerSpec::head_size);
      head_size > kMaxFusedHeadSize) {
    return InvalidArgument(
        "{} takes heads of at most {} elements, but the model's have {}; use "
        "--precision fp32",
        name, kMaxFusedHeadSize, head_size);
  }
  if (std::exchange(plan.attention, AttentionKernel::kFused) != AttentionKernel::kFused) {
    plan.downgrades[Setting::kAttention] =
        fmt::format("the attention kernel goes from plain to fused, since {} has no other", name);
  }
  if (std::exchange(plan.kv.type, KvType::kBf16) != KvType::kBf16 && options.kv_type != "auto") {
    plan.downgrades[Setting::kKvType] = fmt::format(
        "the KV type goes from {} to bf16, since {} has no other", options.kv_type, name);
  }
  return absl::OkStatus();
}

// The KV type depends on the attention kernel, and the kernel depends on the model.
absl::Status ChooseArithmetic(const EngineOptions& options, const ModelNeeds& model, Plan& plan) {
  plan.precision = model.prefers_int8 ? Precision::kInt8 : Precision::kFp32;
  if (options.precision != "auto") {
    ASSIGN_OR_RETURN(plan.precision,
                     OneOf<Precision>("--precision", options.precision, kPrecisionNames));
  }
  plan.grouped_types = model.grouped_types;
  if (!model.grouped_types.empty() &&
      (Has16Bits(plan.precision) || SumsAsTensorCores(plan.precision))) {
    return InvalidArgument("--precision {} cannot run {} weights; use {}", options.precision,
                           FormatOf(model.grouped_types[0]).name,
                           model.has_int8_products ? "int8 or fp32" : "fp32");
  }
  ASSIGN_OR_RETURN(plan.attention,
                   OneOf<AttentionKernel>("--attention", options.attention, kAttentionNames));
  if (options.kv_type != "auto") {
    ASSIGN_OR_RETURN(plan.kv.type, OneOf<KvType>("--kv-type", options.kv_type, kKvTypeNames));
  }
  if (SumsAsTensorCores(plan.precision)) return FitTensorCoreMode(options, model.spec, plan);
  if (plan.precision == Precision::kInt8 && !model.has_int8_products) {
    plan.precision = Precision::kFp32;
    plan.downgrades[Setting::kPrecision] =
        model.grouped_types.empty()
            ? "the precision goes from int8 to fp32, since int8 acts on quantized weights alone "
              "and the model has none (see `lockstep convert`)"
            : "the precision goes from int8 to fp32, since FP8 weights have no int8 products";
  }
  const int head_size = model.spec.MaxOverLayers(&LayerSpec::head_size);
  if (plan.attention == AttentionKernel::kFused && head_size > kMaxFusedHeadSize) {
    plan.attention = AttentionKernel::kPlain;
    plan.downgrades[Setting::kAttention] = fmt::format(
        "the attention kernel goes from fused to plain, since the model's heads have {} elements "
        "and the fused kernel takes at most {}",
        head_size, kMaxFusedHeadSize);
  }
  if (plan.attention == AttentionKernel::kPlain && plan.kv.type != KvType::kFp32) {
    plan.downgrades[Setting::kKvType] = fmt::format(
        "the KV type goes from {} to fp32, since the plain attention kernel reads no other",
        NameOf(plan.kv.type));
    plan.kv.type = KvType::kFp32;
  }
  return absl::OkStatus();
}

// Whether reading an int8 copy in place of the head makes a token enough cheaper.
bool EarnsItsMemory(const ModelNeeds& model, const Plan& plan) {
  const double weight_count = static_cast<double>(model.spec.token_count) * model.spec.hidden_size;
  const double share =
      plan.packed_weights && model.head_type == NumberType::kBf16 ? kPackedShare : 1;
  const double saved_bytes =
      weight_count * (share * static_cast<double>(SizeBytes(model.head_type)) - 1);
  return saved_bytes >= kMinCertifiedSaving * share * static_cast<double>(model.token_read_bytes);
}

void ChooseHead(const EngineOptions& options, const ModelNeeds& model, Plan& plan) {
  plan.sparse_head = !Has16Bits(plan.precision) && !SumsAsTensorCores(plan.precision) &&
                     !options.no_certified_head && !FormatOf(model.head_type).is_quantized();
  plan.certified_head = plan.sparse_head && (plan.gpu || EarnsItsMemory(model, plan));
  if (Has16Bits(plan.precision)) {
    plan.margin = static_cast<float>(options.margin.value_or(kDefaultMargin));
  } else if (options.margin.value_or(0) > 0) {
    plan.downgrades[Setting::kMargin] =
        fmt::format("--margin has no effect, since {} is exact", NameOf(plan.precision));
  }
}

// Chooses the batch size and the prefill chunk sizes. Rough figures are enough, since they affect
// only speed.
void ChooseBatchSizes(const EngineOptions& options, PassSizes sizes, Plan& plan) {
  plan.max_batch_count = options.max_batch_count.value_or(sizes.batch_count);
  plan.prefill_chunk_token_count =
      std::min(options.prefill_chunk_token_count.value_or(sizes.chunk_token_count),
               plan.context_token_count);
  // So that a prompt holds up the other streams for about a tenth of a second.
  const int gpu_busy_count = plan.precision == Precision::kFp32 ? 512 : kMaxPlannedCount;
  plan.busy_chunk_token_count =
      std::min(plan.prefill_chunk_token_count, plan.gpu ? gpu_busy_count : 128);
}

}  // namespace

std::string_view NameOf(Precision precision) {
  return kPrecisionNames[static_cast<int>(precision)];
}
std::string_view NameOf(KvType type) { return kKvTypeNames[static_cast<int>(type)]; }
std::string_view NameOf(AttentionKernel kernel) {
  return kAttentionNames[static_cast<int>(kernel)];
}
std::string_view NameOf(Setting setting) { return kSettingNames[static_cast<int>(setting)]; }

bool NamesArithmetic(std::string_view precision, std::string_view kv_type) {
  return OneOf("", precision, kPrecisionNames).ok() && OneOf("", kv_type, kKvTypeNames).ok();
}

absl::StatusOr<Plan> ResolvePlan(const EngineOptions& options, const ModelNeeds& model,
                                 const MachineFacts& machine) {
  RETURN_IF_ERROR(CheckCounts(options, model.spec));
  const int context_token_count =
      options.context_token_count.value_or(model.spec.context_token_count);
  Plan plan = {.thread_count = options.thread_count.value_or(machine.cpu_count),
               .drafts = !options.no_drafts,
               .draft_model = model.draft_kind,
               .fixed_draft_cost = options.fixed_draft_cost,
               .context_token_count = context_token_count,
               .max_waiting_count = options.max_waiting_count};
  plan.kv.groups.clear();
  for (const int window : model.spec.CacheGroupWindows()) plan.kv.groups.push_back({window});
  plan.kv.states.layer_float_counts = model.spec.StateFloatCounts();
  plan.short_rope_token_count =
      model.spec.ShortRopeTokenCount().value_or(plan.short_rope_token_count);
  RETURN_IF_ERROR(ChooseDevice(options, machine, plan));
  RETURN_IF_ERROR(ChooseArithmetic(options, model, plan));
  plan.packed_weights = !plan.gpu && plan.isa != "scalar" && !options.no_packed_weights &&
                        !SumsAsTensorCores(plan.precision);
  ChooseHead(options, model, plan);
  int64_t available_bytes = machine.available_memory_bytes;
  if (plan.gpu) {
    const double fraction = options.gpu_memory_fraction.value_or(kDefaultGpuMemoryFraction);
    available_bytes =
        std::min(plan.gpu->free_bytes,
                 static_cast<int64_t>(fraction * static_cast<double>(plan.gpu->total_bytes)));
    Plan large = plan;
    ChooseBatchSizes(options, kLargePasses, large);
    if (FitInMemory(options, model, available_bytes, large).ok() &&
        large.context_token_count >=
            std::min(context_token_count, options.kv_token_count.value_or(kMaxPlannedCount))) {
      return large;
    }
  }
  ChooseBatchSizes(options, kSmallPasses, plan);
  if (FitInMemory(options, model, available_bytes, plan).ok()) return plan;
  plan.certified_head = false;
  RETURN_IF_ERROR(FitInMemory(options, model, available_bytes, plan));
  plan.downgrades[Setting::kHead] =
      "the whole head is computed, since its int8 copy does not fit the memory";
  return plan;
}

}  // namespace lockstep::compute
