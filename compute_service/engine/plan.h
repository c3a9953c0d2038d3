// Resolves the engine's options against the model and the machine, before anything is allocated.

#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "compute_service/backend/cuda/cuda_device.h"
#include "compute_service/kv/kv_cache.h"

namespace lockstep::compute {

// One field for each engine flag. What is left unset, the plan chooses.
struct EngineOptions {
  std::string device = "auto";
  std::string precision = "fp32";
  std::string kv_type = "auto";
  std::string attention = "fused";
  std::string isa = "auto";
  std::optional<int> thread_count;
  std::optional<int> max_batch_count;            // Requests that run at once.
  std::optional<int> prefill_chunk_token_count;  // Prompt tokens in one pass.
  std::optional<int> kv_token_count;             // The cache, shared by all requests.
  std::optional<int> context_token_count;        // --max-model-len: a prompt plus its output.
  int max_waiting_count = 1024;                  // --max-queue
  std::optional<double> gpu_memory_fraction;
  std::string gpu_tuning;
  std::optional<double> margin;
  bool no_certified_head = false;
  bool no_drafts = false;
  bool no_prefix_cache = false;
  std::optional<int> prefix_token_count;  // --prefix-cache-tokens: kept beyond those in use.
};

// What a plan may give less of than was asked for.
enum class Setting {
  kPrecision,
  kAttention,
  kKvType,
  kIsa,
  kContext,
  kDevice,
  kThreads,
  kMargin,
  kHead
};

// As flags, replies and metrics spell them.
std::string_view NameOf(Precision precision);
std::string_view NameOf(KvType type);
std::string_view NameOf(AttentionKernel kernel);
std::string_view NameOf(Setting setting);

// Whether both are names of the kind that NameOf gives.
bool NamesArithmetic(std::string_view precision, std::string_view kv_type);

struct Plan {
  std::optional<GpuFacts> gpu;  // Without one, the CPU.
  Precision precision = Precision::kFp32;
  AttentionKernel attention = AttentionKernel::kFused;
  KvCacheSpec kv;
  bool certified_head = false;  // Only in fp32 and int8.
  float margin = 0;             // Only in bf16 and fp16.
  std::string gpu_tuning;
  std::string isa;
  int thread_count = 0;
  int max_batch_count = 0;
  int prefill_chunk_token_count = 0;
  int busy_chunk_token_count = 0;  // The chunk while other requests decode.
  int prefix_page_count = 0;  // The most that are kept for reuse; 0 turns the prefix cache off.
  bool drafts = false;
  int spare_row_count = 0;  // So many rows more take about as long again as a pass of one row.
  int context_token_count = 0;
  int window_token_count = 0;  // The widest of any layer; 0 if none has a window.
  int max_waiting_count = 0;
  // Each with its reason. The engine logs them.
  std::map<Setting, std::string> downgrades;

  std::string_view device() const { return gpu ? "cuda" : "cpu"; }
  // Such as "cpu (avx2)".
  std::string DeviceName() const { return fmt::format("{} ({})", device(), gpu ? gpu->name : isa); }
  bool has_head_bounds() const { return certified_head || margin > 0; }
  int kv_token_count() const { return kv.page_count * kPageTokenCount; }

  // The tokens of one pass: a chunk of prompts, and one of each request that is decoding.
  int max_row_count() const { return prefill_chunk_token_count + max_batch_count; }
  // The rows that the head takes at once: one for each request, and some that were guessed.
  int max_query_count() const { return std::min(max_batch_count + 31, max_row_count()); }
};

struct ModelNeeds {
  const ModelSpec& spec;
  int64_t weight_size_bytes = 0;
  bool has_mxfp4 = false;
};

struct MachineFacts {
  std::vector<std::string> isas;  // The fastest first.
  int cpu_count = 0;
  int64_t available_memory_bytes = 0;
  absl::StatusOr<GpuFacts> gpu = NotFound("none was looked for");
};

// With the device left to the plan, naming an instruction set chooses the CPU.
inline bool MayUseGpu(const EngineOptions& options) {
  return options.device == "cuda" || (options.device == "auto" && options.isa == "auto");
}

// A pure function. Sizes that the options state are kept or refused, and the others shrink to fit.
// A precision, kernel or KV type that the rest rules out gives way to the exact default.
absl::StatusOr<Plan> ResolvePlan(const EngineOptions& options, const ModelNeeds& model,
                                 const MachineFacts& machine);

}  // namespace lockstep::compute
