#include "compute_service/engine/memory_plan.h"

#include <fmt/format.h>

#include <algorithm>

#include "common/base/rounding.h"
#include "compute_service/model/head.h"

namespace lockstep::compute {
namespace {

// Memory set aside for the tokenizer, the servers and their requests.
constexpr int64_t kReservedBytes = int64_t{128} << 20;
// The KV cache's share of the remaining memory, unless the options or one full context need more.
constexpr double kDefaultKvShare = 0.5;

// A sliding-window group gets as many pages as the running sequences can hold at once, so that it
// never runs out before the full-attention group does. A sequence holds its window, a token that
// may be rolled back and a token to compute, which together may straddle one more page. Its share
// of the prefill chunk may begin another page.
KvCacheSpec CacheOf(const Plan& plan, int64_t page_count) {
  KvCacheSpec cache = plan.kv;
  for (CacheGroupSpec& group : cache.groups) {
    const int64_t each = CeilDivide(int64_t{group.window_token_count} + 1, kPageTokenCount) + 2;
    const int64_t held =
        each * plan.max_batch_count + CeilDivide(plan.prefill_chunk_token_count, kPageTokenCount);
    group.page_count =
        static_cast<int>(group.window_token_count == 0 ? page_count : std::min(page_count, held));
  }
  return cache;
}

// On a CPU a page takes real memory only once it is used, so the prefix cache is limited there.
void SizePrefixCache(const EngineOptions& options, const ModelSpec& model, Plan& plan) {
  constexpr int64_t kCpuSizeBytes = int64_t{1} << 30;
  constexpr int64_t kCpuLeastPageCount = 8192 / kPageTokenCount;
  const int64_t page_bytes =
      std::max<int64_t>(1, KvCache::PageSizeBytes(model.Attentions(), plan.kv.type));
  int64_t count =
      plan.gpu ? kMaxPlannedCount : std::max(kCpuLeastPageCount, kCpuSizeBytes / page_bytes);
  if (options.prefix_token_count) count = CeilDivide(*options.prefix_token_count, kPageTokenCount);
  plan.prefix_page_count = options.no_prefix_cache
                               ? 0
                               : static_cast<int>(std::min<int64_t>(count, plan.kv.page_count()));
}

// Unless the options say otherwise, the running sequences' recurrent states take at most a fifth of
// the spare memory, and so do the saved ones. On a CPU the saved ones also stay within 2 GiB.
void SizeStates(const EngineOptions& options, double spare_bytes, Plan& plan) {
  if (!plan.kv.has_states()) return;
  StateCacheSpec& states = plan.kv.states;
  const auto count_within = [&](double size_bytes, int most) {
    return static_cast<int>(
        std::clamp<double>(size_bytes / static_cast<double>(states.SlotSizeBytes()), 1, most));
  };
  const double share_bytes = spare_bytes / 5;
  if (!options.max_batch_count)
    plan.max_batch_count = count_within(share_bytes, plan.max_batch_count);
  const int usual_count =
      count_within(plan.gpu ? share_bytes : std::min(share_bytes, 0x1p31), 1024);
  states.saved_count =
      options.no_prefix_cache ? 0 : options.prefix_state_count.value_or(usual_count);
  states.slot_count = plan.max_batch_count + states.saved_count;
}

// With a draft model's cache, which has at most as many pages in any group.
double CacheSizeBytes(const ModelNeeds& model, const Plan& plan, int64_t page_count) {
  const auto size_bytes =
      static_cast<double>(KvCache::SizeBytes(model.spec.Attentions(), CacheOf(plan, page_count)));
  if (model.draft == nullptr) return size_bytes;
  const int64_t page_bytes = KvCache::PageSizeBytes(model.draft->spec.Attentions(), plan.kv.type);
  return size_bytes + static_cast<double>(page_count) * static_cast<double>(page_bytes);
}

// What a draft model takes besides its KV cache.
double DraftSizeBytes(const ModelNeeds& model, const Plan& plan) {
  if (model.draft == nullptr) return 0;
  const ModelSpec& spec = model.draft->spec;
  const auto weight_bytes = static_cast<double>(model.draft->weight_size_bytes);
  if (model.draft_kind == DraftModelKind::kPredictionHead)
    return weight_bytes + 3.0 * sizeof(float) * spec.hidden_size * plan.max_row_count();
  constexpr int kQueryCount = 2 * kMaxDraftedSequenceCount;
  // On a GPU it shares the CUDA context and has small batches, so half the usual reserve will do.
  const StateCacheSpec states = {spec.StateFloatCounts()};
  return weight_bytes +
         static_cast<double>(
             (plan.gpu ? GpuReservedBytes(model.draft->weight_size_bytes, kQueryCount,
                                          plan.context_token_count, spec.token_count) /
                             2
                       : 0) +
             Activations::RowSizeBytes(spec, Precision::kInt8) *
                 (kDraftChunkTokenCount + kMaxDraftedSequenceCount) +
             Activations::LogitRowSizeBytes(spec) * kQueryCount +
             states.SlotSizeBytes() * (kMaxDraftedSequenceCount + kDraftSavedStateCount));
}

int64_t PagesWithin(const ModelNeeds& model, const Plan& plan, double size_bytes) {
  int64_t fitting = 0;
  for (int64_t step = kMaxPlannedCount / kPageTokenCount; step > 0; step /= 2) {
    if (fitting + step > kMaxPlannedCount / kPageTokenCount) continue;
    if (CacheSizeBytes(model, plan, fitting + step) <= size_bytes) fitting += step;
  }
  return fitting;
}

}  // namespace

absl::Status FitInMemory(const EngineOptions& options, const ModelNeeds& model,
                         int64_t available_bytes, Plan& plan) {
  const ModelSpec& spec = model.spec;
  const int64_t reserved_bytes =
      plan.gpu ? GpuReservedBytes(model.weight_size_bytes, plan.max_query_count(),
                                  plan.context_token_count, spec.token_count)
               : kReservedBytes;
  const int64_t head_bytes = plan.has_head_bounds() ? HeadBoundsSizeBytes(spec, plan.precision) : 0;
  // Doubles, since absurd shapes must not wrap around.
  const double fixed_bytes =
      static_cast<double>(reserved_bytes + model.weight_size_bytes + head_bytes) +
      static_cast<double>(Activations::RowSizeBytes(spec, plan.precision)) * plan.max_row_count() +
      static_cast<double>(Activations::LogitRowSizeBytes(spec)) * plan.max_query_count() +
      DraftSizeBytes(model, plan);
  const double spare_bytes = static_cast<double>(available_bytes) - fixed_bytes;
  SizeStates(options, spare_bytes, plan);
  const int64_t fitting_pages = PagesWithin(model, plan, spare_bytes);
  const int least_tokens = options.kv_token_count.value_or(options.context_token_count.value_or(1));
  int64_t pages = CeilDivide(least_tokens, kPageTokenCount);
  if (pages > fitting_pages) {
    // Where a smaller cache would fit, the options are at fault and not the machine.
    return Error(
        fitting_pages > 0 ? absl::StatusCode::kInvalidArgument
                          : absl::StatusCode::kResourceExhausted,
        "the model and a KV cache of {} tokens need {:.0f} bytes of {}, but {} are available{}",
        pages * kPageTokenCount, fixed_bytes + CacheSizeBytes(model, plan, pages),
        plan.gpu ? "GPU memory" : "memory", available_bytes,
        plan.gpu ? " (see --gpu-memory-fraction and --device cpu)" : "");
  }
  if (!options.kv_token_count) {
    const int64_t context_pages = CeilDivide(plan.context_token_count, kPageTokenCount);
    pages = std::clamp(PagesWithin(model, plan, (plan.gpu ? 1 : kDefaultKvShare) * spare_bytes),
                       context_pages, context_pages * plan.max_batch_count);
    pages = std::min(pages, fitting_pages);
  }
  plan.kv = CacheOf(plan, pages);
  SizePrefixCache(options, spec, plan);
  if (plan.kv_token_count() < plan.context_token_count) {
    plan.downgrades[Setting::kContext] = fmt::format(
        "the context shrinks from {} to {} tokens to fit {}", plan.context_token_count,
        plan.kv_token_count(),
        options.kv_token_count ? "--kv-tokens"
                               : fmt::format("the {} bytes of available memory", available_bytes));
    plan.context_token_count = plan.kv_token_count();
  }
  return absl::OkStatus();
}

}  // namespace lockstep::compute
