#include "compute_service/kv/kv_cache.h"

#include <limits>

namespace lockstep::compute {
namespace {

size_t LayerPageBytes(const AttentionSpec& layer, KvType type) {
  return layer.kv_head_count * KvHeadSizeBytes(type, layer.head_size);
}

}  // namespace

int64_t KvCache::SizeBytes(std::span<const AttentionSpec> layers, const KvCacheSpec& spec) {
  int64_t size_bytes = 0;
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
  std::vector<KvPages> pages;
  for (const AttentionSpec& layer : layers) {
    pages.push_back(next[layer.cache_group]);
    next[layer.cache_group].data += LayerPageBytes(layer, spec.type);
  }
  return KvCache(std::move(pages));
}

}  // namespace lockstep::compute
