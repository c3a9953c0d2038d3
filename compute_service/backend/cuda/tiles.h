// Divides a product with many rows into tiles of rows and panels, one for each thread block.

#pragma once

#include "compute_service/backend/cuda/outputs.h"

namespace lockstep::compute::cuda {

inline constexpr int kSegmentStageCount = kSegmentBlockCount / kStageBlockCount;

struct TilePlace {
  RowGroup rows;
  int first_panel;
};

struct Tiles {
  // Thread blocks cover all outputs for this many groups of rows before they move on, so that those
  // rows' inputs stay in the cache.
  static constexpr int kBandGroupCount = 16;

  Tiles(const Product& product, int row_count, int panel_count)
      : product(product),
        groups(GroupsOf(product, row_count)),
        column_count(CeilDivide(product.matrix.panel_count, panel_count)) {}

  // Some may be empty.
  int64_t count() const { return int64_t{groups.bound} * column_count; }

  // This thread block's tile. It is computed again for the outputs, which leaves more registers for
  // the sums.
  __device__ __forceinline__ TilePlace Find(int panel_count) const {
    int band = Afresh(static_cast<int>(blockIdx.x));
    int column = TakeDigit(band, kBandGroupCount * column_count);
    const int first_group = band * kBandGroupCount;
    const int group =
        first_group + TakeDigit(column, std::min(+kBandGroupCount, groups.bound - first_group));
    return {groups.Find(group), column * panel_count};
  }

  Product product;
  RowGroups groups;
  int column_count;  // The number of columns of tiles.
};

}  // namespace lockstep::compute::cuda
