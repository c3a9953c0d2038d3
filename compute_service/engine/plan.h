// Resolves the engine's options against the model and the machine, before anything is allocated.

#pragma once

#include <cstdint>
#include <limits>
#include <map>
#include <optional>
#include <string>
#include <vector>

#include "common/base/status.h"
#include "compute_service/backend/cuda/cuda_device.h"
#include "compute_service/kv/kv_cache.h"
#include "compute_service/model/model_spec.h"

namespace lockstep::compute {

// One field for each engine flag. What is left unset, the plan chooses.
struct EngineOptions {
  std::string device = "auto";
  std::string precision = "auto";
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
  // --prefix-cache-tokens: cached tokens kept besides those in use.
  std::optional<int> prefix_token_count;
  std::optional<int> prefix_state_count;  // --prefix-cache-states: the same for recurrent states.
  bool no_packed_weights = false;
  // No flag sets this, but tests that count draft tokens do. No time is then measured, and a step
  // of a draft model counts as this share of a pass.
  std::optional<double> fixed_draft_cost;
};

// The settings that a plan may downgrade from what the options asked for.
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

// The names used in flags, replies and metrics.
std::string_view NameOf(Precision precision);
std::string_view NameOf(KvType type);
std::string_view NameOf(AttentionKernel kernel);
std::string_view NameOf(Setting setting);

// Whether both are names of the kind that NameOf gives.
bool NamesArithmetic(std::string_view precision, std::string_view kv_type);

enum class DraftModelKind { kNone, kSeparate, kPredictionHead };

// What a separate draft model takes at once.
inline constexpr int kMaxDraftedSequenceCount = 32;
inline constexpr int kDraftChunkTokenCount = 512;
inline constexpr int kDraftSavedStateCount = 8;

struct Plan {
  std::optional<GpuFacts> gpu;  // Empty if the model runs on the CPU.
  Precision precision = Precision::kFp32;
  AttentionKernel attention = AttentionKernel::kFused;
  KvCacheSpec kv;
  bool certified_head = false;            // Only in fp32 and int8.
  bool sparse_head = false;               // A mask of few tokens reads only their rows of the head.
  bool packed_weights = false;            // BF16 matrices are packed, where the CPU gains by it.
  float margin = 0;                       // Only in bf16 and fp16.
  std::vector<NumberType> grouped_types;  // The model's, which a GPU's self-test must cover.
  std::string gpu_tuning;
  std::string isa;
  int thread_count = 0;
  int max_batch_count = 0;
  int prefill_chunk_token_count = 0;
  int busy_chunk_token_count = 0;  // The prefill chunk size while other requests are decoding.
  int prefix_page_count = 0;  // The most unused pages that the prefix cache keeps. 0 turns it off.
  bool drafts = false;
  DraftModelKind draft_model = DraftModelKind::kNone;
  std::optional<double> fixed_draft_cost;
  int context_token_count = 0;
  int short_rope_token_count = std::numeric_limits<int>::max();  // See ModelSpec.
  int max_waiting_count = 0;
  // The settings that were downgraded, each with the reason. The engine logs them.
  std::map<Setting, std::string> downgrades;

  std::string_view device() const { return gpu ? "cuda" : "cpu"; }
  // Such as "cpu (avx2)".
  std::string DeviceName() const { return fmt::format("{} ({})", device(), gpu ? gpu->name : isa); }
  bool has_head_bounds() const { return certified_head || margin > 0; }
  int kv_token_count() const { return kv.page_count() * kPageTokenCount; }

  // The most tokens in one pass: a prefill chunk, plus one token for each decoding request.
  int max_row_count() const { return prefill_chunk_token_count + max_batch_count; }
  // The most rows that the LM head computes at once: one for each request, plus some for draft
  // tokens.
  int max_query_count() const { return std::min(max_batch_count + 31, max_row_count()); }
};

struct ModelNeeds {
  const ModelSpec& spec;
  int64_t weight_size_bytes = 0;
  bool has_int8_products = false;
  bool prefers_int8 = false;              // Decides the precision "auto".
  std::vector<NumberType> grouped_types;  // Such weights run only in fp32 and int8.
  NumberType head_type = NumberType::kFp32;
  int64_t token_read_bytes = 0;  // The weights that one token's pass reads.
  DraftModelKind draft_kind = DraftModelKind::kNone;
  const ModelNeeds* draft = nullptr;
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

// A pure function. A size that the options state is either kept or refused, and the other sizes
// shrink to fit the memory. A precision, attention kernel or KV type that conflicts with the model
// or the other options is replaced by the exact default.
absl::StatusOr<Plan> ResolvePlan(const EngineOptions& options, const ModelNeeds& model,
                                 const MachineFacts& machine);

}  // namespace lockstep::compute
