#include "compute_service/kv/kv_cache.h"

#include <limits>
#include <numeric>

namespace lockstep::compute {
namespace {

size_t LayerPageBytes(const AttentionSpec& layer, KvType type) {
  if (layer.kv_source_layer >= 0) return 0;
  return layer.kv_head_count * KvHeadSizeBytes(type, layer.head_size);
}

}  // namespace

int64_t StateCacheSpec::SlotSizeBytes() const {
  return static_cast<int64_t>(sizeof(float) *
                              std::reduce(layer_float_counts.begin(), layer_float_counts.end()));
}

int64_t KvCache::SizeBytes(std::span<const AttentionSpec> layers, const KvCacheSpec& spec) {
  int64_t size_bytes = spec.states.slot_count * spec.states.SlotSizeBytes();
  for (const AttentionSpec& layer : layers) {
    int64_t layer_bytes = 0;
    if (__builtin_mul_overflow(spec.groups[layer.cache_group].page_count,
                               LayerPageBytes(layer, spec.type), &layer_bytes) ||
        __builtin_add_overflow(size_bytes, layer_bytes, &size_bytes)) {
      return std::numeric_limits<int64_t>::max();
    }
  }
  return size_bytes;
}

int64_t KvCache::PageSizeBytes(std::span<const AttentionSpec> layers, KvType type) {
  size_t size_bytes = 0;
  for (const AttentionSpec& layer : layers) size_bytes += LayerPageBytes(layer, type);
  return static_cast<int64_t>(size_bytes);
}

absl::StatusOr<KvCache> KvCache::Create(Device& device, std::span<const AttentionSpec> layers,
                                        const KvCacheSpec& spec) {
  std::vector<KvPages> next(spec.groups.size(), {.type = spec.type});  // [group]
  for (const AttentionSpec& layer : layers) {
    next[layer.cache_group].page_stride_bytes += LayerPageBytes(layer, spec.type);
  }
  for (size_t group = 0; group < next.size(); ++group) {
    const size_t size_bytes = spec.groups[group].page_count * next[group].page_stride_bytes;
    ASSIGN_OR_RETURN(next[group].data, device.Allocate<std::byte>(size_bytes));
  }
  KvCache cache;
  for (const AttentionSpec& layer : layers) {
    const int source = layer.kv_source_layer;
    cache.pages_.push_back(source >= 0 ? cache.pages_[source] : next[layer.cache_group]);
    next[layer.cache_group].data += LayerPageBytes(layer, spec.type);
  }
  const size_t slot_stride = spec.states.SlotSizeBytes() / sizeof(float);
  ASSIGN_OR_RETURN(float* states, device.Allocate<float>(spec.states.slot_count * slot_stride));
  for (const size_t float_count : spec.states.layer_float_counts) {
    cache.states_.push_back({states, slot_stride});
    states += float_count;
  }
  return cache;
}

}  // namespace lockstep::compute
