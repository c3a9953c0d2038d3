// Applies the rotary embedding to a batch's queries and keys, and writes the keys and the values
// into their pages.

#include "compute_service/backend/cuda/elements.h"
#include "compute_service/backend/cuda/kv_head.h"

namespace lockstep::compute::cuda {
namespace {

struct Heads {
  LOCKSTEP_SHARED int stored_head_count() const {
    return spec.kv_source_layer < 0 ? spec.kv_head_count : 0;
  }

  BatchView batch;
  AttentionSpec spec;
  Tensor queries;
  Tensor keys;
  Tensor values;
  KvPages pages;
  Precision precision;
};

// A warp takes one head: of the keys, then the values, then the queries.
template <typename Head>
struct HeadStep : Heads {
  // Calls visit(element, value) for a lane's share of the head, rotated unless `rope` is null.
  template <typename Visit>
  __device__ void ForEachOwn(const float* head, const float* rope, Visit visit) const {
    const int pair_count = spec.rotary_size() / 2;
    for (int pair = Lane(); pair < pair_count; pair += kLaneCount) {
      float first = head[pair];
      float second = head[pair_count + pair];
      if (rope != nullptr) {
        Rotate(rope[pair], rope[pair_count + pair], first, second);
        first = RoundTo(precision, first);
        second = RoundTo(precision, second);
      }
      visit(pair, first);
      visit(pair_count + pair, second);
    }
    for (int i = spec.rotary_size() + Lane(); i < spec.head_size; i += kLaneCount)
      visit(i, head[i]);
  }

  __device__ void operator()(int row, int column) const {
    const float* rope = batch.rope + size_t{1} * batch.row_count * spec.rope_offset +
                        size_t{1} * row * spec.rotary_size();
    int kind = column / kLaneCount;
    if (const int query_head = kind - 2 * stored_head_count(); query_head >= 0) {
      rope += ptrdiff_t{batch.row_count} * spec.query_rope_offset;
      float* query = queries.row(row) + query_head * spec.head_size;
      return ForEachOwn(query, rope, [&](int element, float value) { query[element] = value; });
    }
    const int kv_head = TakeDigit(kind, spec.kv_head_count);
    const bool is_key = kind == 0;
    const float* source = (is_key ? keys.row(row) : values.row(row)) + kv_head * spec.head_size;
    if (!is_key) rope = nullptr;
    const RowView view = batch.rows[row];
    const int slot = view.position % kPageTokenCount;
    const Head head(pages, spec.head_size,
                    batch.PagesOf(spec, view)[view.position / kPageTokenCount], kv_head);

    float scale = 1;
    if constexpr (Head::kHasScales) {
      uint32_t largest = 0;
      ForEachOwn(source, rope,
                 [&](int, float value) { largest = std::max(largest, MagnitudeBits(value)); });
      scale = Int8Scale(LargestOfLanes(largest));
      if (Lane() == 0) (is_key ? head.key_scales() : head.value_scales())[slot] = scale;
    }
    ForEachOwn(source, rope, [&](int element, float value) {
      if (is_key) return head.StoreKey(slot, element, value, scale);
      head.StoreValue(slot, element, value, scale);
    });
  }
};

template <typename Head>
void Launch(Queue& queue, const Heads& heads) {
  const int head_count = 2 * heads.stored_head_count() + heads.spec.query_head_count;
  ForEachElement(queue, "RopeAndStoreKv", heads.batch.row_count, head_count * kLaneCount,
                 HeadStep<Head>{heads});
}

}  // namespace

void RopeAndStoreKv(Context context, const BatchView& batch, const AttentionSpec& spec,
                    Tensor queries, Tensor keys, Tensor values, KvPages pages) {
  const Heads heads = {batch, spec, queries, keys, values, pages, context.precision};
  if (SumsAsTensorCores(context.precision)) return Launch<FragmentKvHead>(context.queue, heads);
  VisitKvType(pages.type,
              [&](auto element) { Launch<KvHead<decltype(element)>>(context.queue, heads); });
}

}  // namespace lockstep::compute::cuda
