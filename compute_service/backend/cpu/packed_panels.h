// Packed BF16: the CPU's layout that keeps a BF16 weight in about 12 bits, without loss. Decoding
// is bound by memory, so it gets faster by as much.
//
// The high byte of a weight is its sign and seven bits of its exponent, and trained weights use few
// of its 256 values. So each segment of a panel (panels.h) has a table of its 16 commonest high
// bytes, and a weight is stored as its low byte and a 4-bit index. One byte shuffle restores a
// vector of high bytes.
//
// A segment is a series of "quads", each with the panel's weights for four inputs. Call the size of
// one input's plain weights, which is one SIMD vector, a unit. A packed quad has three units: the
// low bytes for inputs 0 and 1, those for inputs 2 and 3, and the indices, with the first unit's in
// the low halves of the bytes. Within a unit, the two inputs alternate in runs of eight bytes,
// which is the order that SIMD interleaving undoes. A quad with a high byte that the table lacks
// stays plain, in four units.

#pragma once

#include <array>
#include <cstdint>
#include <span>
#include <vector>

#include "compute_service/backend/cpu/thread_pool.h"
#include "compute_service/backend/tensor.h"
#include "compute_service/numerics/operations.h"

namespace lockstep::compute {

inline constexpr int kQuadInputCount = 4;
inline constexpr int kPackedQuadUnitCount = 3;

// A packed matrix's `data` is an array of these, [expert, panel, segment].
struct PackedSegment {
  static_assert(kSegmentSize <= 64 * kQuadInputCount);

  std::array<uint8_t, 16> high_bytes;
  uint64_t plain_quads;  // A bit for each quad, from the lowest.
  const uint8_t* quads;
};

// Packs a matrix in place, and returns its segments. The quads then take the first `size_bytes` of
// its memory. If packing would save too little, nothing is changed and no segment is returned.
struct PackedPanels {
  std::vector<PackedSegment> segments;
  size_t size_bytes = 0;
};
PackedPanels PackPanels(const Matrix& matrix, int panel_width, ThreadPool& pool);

// Reads the weights at one place of a panel's plain layout, for each input of `row`.
void ReadFromPackedPanel(const PackedSegment* segments, int panel_width, int slot,
                         std::span<float> row);

}  // namespace lockstep::compute
