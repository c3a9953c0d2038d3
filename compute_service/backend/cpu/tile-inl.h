// The GEMM microkernel that linear layers and attention share. A "tile" is a few input rows times a
// few weight panels (panels.h). Each step broadcasts one input of each row, and adds its products
// with the panels' weights by FMA. Every running sum stays in a register lane and is added in input
// order, so the tile's shape cannot change a result.

HWY_BEFORE_NAMESPACE();
namespace lockstep::compute::HWY_NAMESPACE {

// The most rows in a tile, and how many panels fit in the registers for a given number of rows.
template <typename Weight>
struct Tiling {
  using Input = float;
  // Two registers a row, and four left for operands.
  static constexpr int kRowCount = kRegisterCount == 32 ? 12 : 6;
  // With several panels, each row's input holds a register too.
  static constexpr int PanelCount(int row_count) {
    return std::clamp((kRowCount - 1) / row_count, 1, 4);
  }
};

// A key or a value. A tile reads these with a stride, so it does not prefetch at a distance from
// them. It prefetches as many bytes from Tile::upcoming on, in order, which memory serves faster.
struct KvFloat {
  float value;
};

HWY_INLINE Pair LoadPair(const KvFloat* from) { return LoadPair(&from->value); }

enum class ChainEnds {
  kStore,     // Start at +0, and replace the sums.
  kAdd,       // Start at +0, and add to the sums.
  kContinue,  // Start at the sums, and replace them.
};

// Strides are in elements.
template <typename Weight>
struct Tile {
  const typename Tiling<Weight>::Input* inputs;  // [row, step]
  size_t input_stride;
  const Weight* weights;  // [panel, step, kPanelWidth]
  size_t panel_stride;
  size_t step_stride;
  ptrdiff_t prefetch_distance_bytes;  // From a weight being read to one that will be needed.
  const Weight* upcoming;             // For KvFloat alone.
  int step_count;
  float* sums;  // [row, panel, kPanelWidth]
  size_t sum_row_stride;
  size_t sum_panel_stride;
  ChainEnds ends;
};

HWY_INLINE void ExtendChains(float input, Pair weights, Pair& chains) {
  chains = {Fma(Splat(input), weights.low, chains.low),
            Fma(Splat(input), weights.high, chains.high)};
}

HWY_INLINE void EndChains(Pair chains, ChainEnds ends, float* sums) {
  if (ends == ChainEnds::kAdd) {
    chains = {Load(sums) + chains.low, Load(sums + kLaneCount) + chains.high};
  }
  Store(chains.low, sums);
  Store(chains.high, sums + kLaneCount);
}

template <int kRows, int kPanels, typename Weight>
HWY_NOINLINE void MultiplyTile(const Tile<Weight>& tile) {
  Pair chains[kRows][kPanels];
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kPanels; ++i) {
    const float* sums =
        tile.sums + i / kPanels * tile.sum_row_stride + i % kPanels * tile.sum_panel_stride;
    chains[i / kPanels][i % kPanels] =
        tile.ends == ChainEnds::kContinue ? LoadPair(sums) : Pair{Splat(0), Splat(0)};
  }

  // This loop is not unrolled: given two steps, g++ interleaves them and runs out of registers.
  const Weight* weights = tile.weights;
  const Weight* upcoming = tile.upcoming;
  for (const float* inputs = tile.inputs; inputs != tile.inputs + tile.step_count; ++inputs) {
#pragma GCC unroll 4
    for (int panel = 0; panel < kPanels; ++panel) {
      const Weight* step = weights + panel * tile.panel_stride;
      if constexpr (std::is_same_v<Weight, KvFloat>) {
#pragma GCC unroll 2
        for (int i = 0; i < kPanelWidth; i += 64 / sizeof(Weight)) __builtin_prefetch(upcoming + i);
        upcoming += kPanelWidth;
      } else {
        __builtin_prefetch(reinterpret_cast<const char*>(step) + tile.prefetch_distance_bytes);
      }
      const Pair pair = LoadPair(step);
#pragma GCC unroll 12
      for (int row = 0; row < kRows; ++row) {
        ExtendChains(inputs[row * tile.input_stride], pair, chains[row][panel]);
      }
    }
    weights += tile.step_stride;
  }

  const Tile<Weight> end = tile;  // A copy, which the stores cannot alias.
#pragma GCC unroll 24
  for (int i = 0; i < kRows * kPanels; ++i) {
    float* sums = end.sums + i / kPanels * end.sum_row_stride + i % kPanels * end.sum_panel_stride;
    EndChains(chains[i / kPanels][i % kPanels], end.ends, sums);
  }
}

// Dispatches to the instance of MultiplyTile for these counts, up to what the Tiling allows.
template <typename Weight, int kRows = Tiling<Weight>::kRowCount,
          int kPanels = Tiling<Weight>::PanelCount(kRows)>
HWY_INLINE void MultiplyTileOf(int row_count, int panel_count, const Tile<Weight>& tile) {
  if constexpr (kRows > 1) {
    if (row_count < kRows) return MultiplyTileOf<Weight, kRows - 1>(row_count, panel_count, tile);
  }
  if constexpr (kPanels > 1) {
    if (panel_count < kPanels) {
      return MultiplyTileOf<Weight, kRows, kPanels - 1>(row_count, panel_count, tile);
    }
  }
  MultiplyTile<kRows, kPanels>(tile);
}

// Multiplies any number of rows and panels, a tile at a time. The panels stay in the cache while
// the loop goes over the rows.
template <typename Weight>
HWY_NOINLINE void Multiply(int row_count, int panel_count, const Tile<Weight>& first) {
  // Balance the tiles: 4 and 4 rows keep the pipelines fuller than 6 and 2.
  const int tile_count = CeilDivide(row_count, Tiling<Weight>::kRowCount);
  const int panel_step = Tiling<Weight>::PanelCount(CeilDivide(row_count, tile_count));
  Tile<Weight> tile = first;
  for (int panel = 0; panel < panel_count; panel += panel_step) {
    tile.weights = first.weights + panel * first.panel_stride;
    if constexpr (std::is_same_v<Weight, KvFloat>)
      tile.upcoming = first.upcoming + panel * first.step_count * kPanelWidth;
    for (int row = 0, tiles_left = tile_count; tiles_left > 0; --tiles_left) {
      const int rows = CeilDivide(row_count - row, tiles_left);
      tile.inputs = first.inputs + row * first.input_stride;
      tile.sums = first.sums + row * first.sum_row_stride + panel * first.sum_panel_stride;
      MultiplyTileOf(rows, std::min(panel_step, panel_count - panel), tile);
      row += rows;
    }
  }
}

}  // namespace lockstep::compute::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();
