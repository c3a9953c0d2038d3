// The device memory of the paged KV cache. The object is immutable, though the memory that it
// points to is not.
//
// Layers are divided into cache groups by their sliding window, since a layer with a window can
// release old pages while a layer with full attention must keep them. A group's memory is laid out
// as [page, layer], so one page number serves all its layers. The layers of a group may differ in
// the number and size of their heads. Recurrent layers have no pages, but slots for their states,
// which are laid out as [slot, layer].

#pragma once

#include <span>
#include <vector>

#include "compute_service/backend/device.h"

namespace lockstep::compute {

struct CacheGroupSpec {
  int window_token_count = 0;  // 0 for full attention.
  int page_count = 0;
};

struct StateCacheSpec {
  int64_t SlotSizeBytes() const;

  std::vector<size_t> layer_float_counts;  // [layer]. It is empty if no layer is recurrent.
  int slot_count = 0;
  int saved_count = 0;  // The most slots that the prefix cache keeps.
};

struct KvCacheSpec {
  // The first group sets how many tokens the cache holds.
  int page_count() const { return groups[0].page_count; }
  bool has_states() const { return !states.layer_float_counts.empty(); }

  KvType type = KvType::kFp32;
  // The first group is always for full attention, even if no layer uses it. The other groups have
  // sliding windows.
  std::vector<CacheGroupSpec> groups = {{}};
  StateCacheSpec states;
};

class KvCache {
 public:
  static int64_t SizeBytes(std::span<const AttentionSpec> layers, const KvCacheSpec& spec);
  // One page of every layer.
  static int64_t PageSizeBytes(std::span<const AttentionSpec> layers, KvType type);
  static absl::StatusOr<KvCache> Create(Device& device, std::span<const AttentionSpec> layers,
                                        const KvCacheSpec& spec);

  KvPages PagesOf(int layer) const { return pages_[layer]; }
  StateSlots StatesOf(int layer) const { return states_[layer]; }

 private:
  KvCache() = default;

  std::vector<KvPages> pages_;
  std::vector<StateSlots> states_;
};

}  // namespace lockstep::compute
