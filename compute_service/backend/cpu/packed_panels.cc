#include "compute_service/backend/cpu/packed_panels.h"

#include <algorithm>
#include <cstring>
#include <numeric>

#include "common/base/rounding.h"

namespace lockstep::compute {
namespace {

// A plain quad costs a mispredicted branch, so many of them would take back the gain.
constexpr double kMaxPackedSizeShare = 0.8;
constexpr size_t kSampledSegmentCount = 61;
// The segments that are packed side by side before they are moved into place.
constexpr size_t kStagedSegmentCount = 128;
constexpr int kRunSizeBytes = 8;
constexpr uint8_t kNotInTable = 16;

// Where a unit has the byte for a slot of its first input. The second input's is a run later.
int ByteOfSlot(int slot) { return slot / kRunSizeBytes * 2 * kRunSizeBytes + slot % kRunSizeBytes; }

// Fills the table, and returns the index of each high byte in it.
std::array<uint8_t, 256> ChooseHighBytes(std::span<const Bf16> weights, PackedSegment& segment) {
  // Each entry is a count above its byte. Four tallies keep equal bytes from waiting for each
  // other.
  std::array<std::array<uint32_t, 256>, 4> tallies = {};
  for (size_t i = 0; i < weights.size(); i += 4) {
#pragma GCC unroll 4
    for (size_t j = 0; j < 4; ++j) tallies[j][weights[i + j].bits >> 8] += 256;
  }
  std::array<uint32_t, 256> used;
  size_t used_count = 0;
  for (uint32_t byte = 0; byte < 256; ++byte) {
    used[used_count] =
        byte + tallies[0][byte] + tallies[1][byte] + tallies[2][byte] + tallies[3][byte];
    used_count += used[used_count] != byte ? 1 : 0;
  }
  if (used_count > kNotInTable) std::sort(used.begin(), used.begin() + used_count, std::greater());
  std::array<uint8_t, 256> indices;
  indices.fill(kNotInTable);
  for (size_t index = 0; index < std::min<size_t>(used_count, kNotInTable); ++index) {
    segment.high_bytes[index] = static_cast<uint8_t>(used[index]);
    indices[segment.high_bytes[index]] = static_cast<uint8_t>(index);
  }
  return indices;
}

// Returns false if the quad must stay plain.
bool PackQuad(const Bf16* weights, int panel_width, const std::array<uint8_t, 256>& indices,
              uint8_t* __restrict quad) {
  const int unit_bytes = 2 * panel_width;
  unsigned all_indices = 0;
  for (int input = 0; input < 2; ++input) {
    for (int run = 0; run < panel_width; run += kRunSizeBytes) {
      const Bf16* first = weights + input * panel_width + run;
      const Bf16* second = first + 2 * panel_width;
      uint8_t* bytes = quad + ByteOfSlot(run) + input * kRunSizeBytes;
#pragma GCC unroll 8
      for (int i = 0; i < kRunSizeBytes; ++i) {
        const unsigned low = indices[first[i].bits >> 8];
        const unsigned high = indices[second[i].bits >> 8];
        bytes[i] = static_cast<uint8_t>(first[i].bits);
        bytes[unit_bytes + i] = static_cast<uint8_t>(second[i].bits);
        bytes[2 * unit_bytes + i] = static_cast<uint8_t>(low | high << 4);
        all_indices |= low | high;
      }
    }
  }
  return all_indices < kNotInTable;
}

// Returns the size of the quads, which is at most that of `weights`.
size_t PackSegment(std::span<const Bf16> weights, int panel_width, PackedSegment& segment,
                   uint8_t* quads) {
  segment = {};
  const std::array<uint8_t, 256> indices = ChooseHighBytes(weights, segment);
  const size_t unit_bytes = sizeof(Bf16) * panel_width;
  size_t size_bytes = 0;
  for (size_t quad = 0; quad < weights.size_bytes() / unit_bytes / kQuadInputCount; ++quad) {
    const Bf16* plain = &weights[quad * kQuadInputCount * panel_width];
    if (PackQuad(plain, panel_width, indices, quads + size_bytes)) {
      size_bytes += kPackedQuadUnitCount * unit_bytes;
    } else {
      segment.plain_quads |= uint64_t{1} << quad;
      std::memcpy(quads + size_bytes, plain, kQuadInputCount * unit_bytes);
      size_bytes += kQuadInputCount * unit_bytes;
    }
  }
  return size_bytes;
}

}  // namespace

PackedPanels PackPanels(const Matrix& matrix, int panel_width, ThreadPool& pool) {
  if (matrix.type != NumberType::kBf16 || matrix.input_count % kQuadInputCount != 0 ||
      panel_width % kRunSizeBytes != 0) {
    return {};
  }
  const size_t input_count = matrix.input_count;
  const size_t count_per_panel = CeilDivide(input_count, kSegmentSize);
  const size_t count =
      count_per_panel * CeilDivide(matrix.output_count, panel_width) * matrix.expert_count;
  const auto plain_segment = [&](size_t index) {
    const size_t input = index % count_per_panel * kSegmentSize;
    return std::span(static_cast<const Bf16*>(matrix.data) +
                         (index / count_per_panel * input_count + input) * panel_width,
                     std::min<size_t>(kSegmentSize, input_count - input) * panel_width);
  };
  const size_t stride_bytes = sizeof(Bf16) * kSegmentSize * panel_width;
  std::vector<uint8_t> staged(std::min(count, kStagedSegmentCount) * stride_bytes);
  PackedPanels packed = {.segments = std::vector<PackedSegment>(count)};

  double saved_bytes = 0;
  for (size_t index = 0; index < count; index += count / kSampledSegmentCount | 1) {
    const std::span<const Bf16> plain = plain_segment(index);
    saved_bytes +=
        kMaxPackedSizeShare * static_cast<double>(plain.size_bytes()) -
        static_cast<double>(sizeof(PackedSegment) +
                            PackSegment(plain, panel_width, packed.segments[index], staged.data()));
  }
  if (saved_bytes <= 0) return {};

  // No segment grows, so the packed ones never reach a plain one that is still to be read.
  std::array<size_t, kStagedSegmentCount> sizes_bytes;
  for (size_t first = 0; first < count; first += kStagedSegmentCount) {
    const size_t staged_count = std::min(kStagedSegmentCount, count - first);
    pool.Run(static_cast<int>(staged_count), [&](int i, int) {
      sizes_bytes[i] = PackSegment(plain_segment(first + i), panel_width,
                                   packed.segments[first + i], &staged[i * stride_bytes]);
    });
    for (size_t i = 0; i < staged_count; ++i) {
      uint8_t* quads = static_cast<uint8_t*>(matrix.data) + packed.size_bytes;
      std::memcpy(quads, &staged[i * stride_bytes], sizes_bytes[i]);
      packed.segments[first + i].quads = quads;
      packed.size_bytes += sizes_bytes[i];
    }
  }
  return packed;
}

void ReadFromPackedPanel(const PackedSegment* segments, int panel_width, int slot,
                         std::span<float> row) {
  const int unit_bytes = 2 * panel_width;
  const uint8_t* quad = nullptr;
  for (size_t first = 0; first < row.size(); first += kQuadInputCount) {
    const PackedSegment& segment = segments[first / kSegmentSize];
    if (first % kSegmentSize == 0) quad = segment.quads;
    const bool is_plain = (segment.plain_quads >> first % kSegmentSize / kQuadInputCount & 1) != 0;
    for (int input = 0; input < kQuadInputCount; ++input) {
      Bf16 weight;
      if (is_plain) {
        std::memcpy(&weight, quad + input * unit_bytes + slot * sizeof weight, sizeof weight);
      } else {
        const uint8_t* byte = quad + ByteOfSlot(slot) + input % 2 * kRunSizeBytes;
        const int index = byte[2 * unit_bytes] >> input / 2 * 4 & 15;
        weight.bits = segment.high_bytes[index] << 8 | byte[input / 2 * unit_bytes];
      }
      row[first + input] = Widen(weight);
    }
    quad += (is_plain ? kQuadInputCount : kPackedQuadUnitCount) * unit_bytes;
  }
}

}  // namespace lockstep::compute
