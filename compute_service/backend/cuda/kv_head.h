// The GPU's layout of a KV page: for each head its keys, its values and, in int8, their scales.

#pragma once

#include <type_traits>

#include "compute_service/backend/cuda/intrinsics.h"
#include "compute_service/backend/cuda/packed.h"

namespace lockstep::compute::cuda {

// One head of one page. `Element` is float, Bf16 or int8_t, as the pages' type says.
template <typename Element>
struct KvHead {
  static constexpr bool kHasScales = std::is_same_v<Element, int8_t>;

  // Two neighbouring elements of a head, whose size is even.
  struct alignas(2 * sizeof(Element)) Pair {
    Element first;
    Element second;
  };

  __device__ KvHead(KvPages pages, int head_size, int page, int kv_head)
      : keys(reinterpret_cast<Pair*>(pages.data + page * pages.page_stride_bytes +
                                     kv_head * KvHeadSizeBytes(pages.type, head_size))),
        values(keys + head_size / 2 * kPageTokenCount) {}

  // In int8 alone. Each is [token].
  __device__ float* key_scales() const {
    return reinterpret_cast<float*>(values + (values - keys));
  }
  __device__ float* value_scales() const { return key_scales() + kPageTokenCount; }

  __device__ static Element Narrow(float value, float scale) {
    if constexpr (kHasScales) {
      return RoundToInt8(value, scale);
    } else if constexpr (std::is_same_v<Element, Bf16>) {
      return RoundToBf16(value);
    } else {
      return value;
    }
  }

  __device__ static float2 Read(Pair pair, float scale) {
    if constexpr (kHasScales) {
      return {static_cast<float>(pair.first) * scale, static_cast<float>(pair.second) * scale};
    } else {
      return {Widen(pair.first), Widen(pair.second)};
    }
  }

  __device__ void StoreKey(int slot, int element, float key, float scale) const {
    reinterpret_cast<Element*>(keys + element / 2 * kPageTokenCount + slot)[element % 2] =
        Narrow(key, scale);
  }
  __device__ void StoreValue(int slot, int element, float value, float scale) const {
    const auto head_size = static_cast<int>(values - keys) / (kPageTokenCount / 2);
    reinterpret_cast<Element*>(values)[slot * head_size + element] = Narrow(value, scale);
  }

  Pair* keys;    // [pair, token], so that lanes take positions.
  Pair* values;  // [token, pair], so that lanes take the head's elements.
};

// One head of one page in the tensor-core modes. It holds operands, in the order of the lanes'
// `mma` fragments.
struct FragmentKvHead {
  static constexpr bool kHasScales = false;

  __device__ FragmentKvHead(KvPages pages, int head_size, int page, int kv_head)
      : keys(reinterpret_cast<uint4*>(pages.data + page * pages.page_stride_bytes +
                                      kv_head * KvHeadSizeBytes(KvType::kBf16, head_size))),
        values(keys + head_size * kPageTokenCount / PackedMatrix::ChunkSize(NumberType::kBf16)) {}

  __device__ void StoreKey(int slot, int element, float key, float /*scale*/) const {
    reinterpret_cast<Bf16*>(keys + element / 2 * 8 + slot % 8)[slot / 8 * 2 + element % 2] =
        RoundToBf16(WithinOperandRange(key));
  }
  __device__ void StoreValue(int slot, int element, float value, float /*scale*/) const {
    reinterpret_cast<Bf16*>(values)[element * kPageTokenCount + FragmentIndex(slot)] =
        RoundToBf16(ToValueOperand(value));
  }

  uint4* keys;    // [pair of elements, token % 8], with a word for each token / 8.
  uint4* values;  // [element, FragmentIndex(token) / 8]
};

}  // namespace lockstep::compute::cuda
