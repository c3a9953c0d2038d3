#include "compute_service/backend/cpu/grouped_panels.h"

#include <cstring>

namespace lockstep::compute {
namespace {

// One output's part of one segment of a panel.
class OutputSegment {
 public:
  OutputSegment(const Matrix& matrix, const GroupedLayout& layout, int panel_width, int output,
                int segment)
      : start_(static_cast<char*>(matrix.data) +
               output / panel_width * layout.PanelSizeBytes(matrix.input_count, panel_width) +
               sizeof(uint32_t) * panel_width * segment * layout.segment_word_count),
        panel_width_(panel_width),
        slot_(output % panel_width) {}

  Fp16& Half(int index) const { return reinterpret_cast<Fp16*>(start_)[At(index)]; }

  template <int kBitCount, int kQuadCount>
  void WriteQuads(int first_word, const uint8_t* values) const {
    std::array<uint32_t, kQuadCount> quads;
    std::memcpy(quads.data(), values, sizeof quads);
    std::array<uint32_t, kQuadCount * kBitCount / 8> words = {};
#pragma GCC unroll 32
    for (int i = 0; i < 4 * kQuadCount; ++i) {
      const int plane_bit_count = 8 >> i % 4;
      if ((kBitCount & plane_bit_count) == 0) continue;
      const QuadPlane plane(kBitCount, kQuadCount, i / 4, plane_bit_count);
      words[plane.word] |= (quads[i / 4] >> plane.low_bit_count & plane.mask) << plane.shift;
    }
    for (int i = 0; i < std::ssize(words); ++i) Word(first_word + i) = words[i];
  }

  void ReadQuads(int bit_count, int quad_count, int first_word, uint8_t* values) const {
    for (int quad = 0; quad < quad_count; ++quad) {
      uint32_t word = 0;
      for (const int plane_bit_count : {8, 4, 2, 1}) {
        if ((bit_count & plane_bit_count) == 0) continue;
        const QuadPlane plane(bit_count, quad_count, quad, plane_bit_count);
        word |= (Word(first_word + plane.word) >> plane.shift & plane.mask) << plane.low_bit_count;
      }
      std::memcpy(values + 4 * quad, &word, sizeof word);
    }
  }

 private:
  int At(int index) const { return index * panel_width_ + slot_; }
  uint32_t& Word(int index) const { return reinterpret_cast<uint32_t*>(start_)[At(index)]; }

  char* start_;
  int panel_width_;
  int slot_;
};

// `index` counts the format's blocks within the segment.
template <NumberType kType>
void WriteBlock(const UnpackedBlock& block, int index, const OutputSegment& segment) {
  constexpr WeightFormat kFormat = FormatOf(kType);
  constexpr GroupCoding kCoding = kFormat.coding;
  constexpr GroupedLayout kLayout(kFormat);
  segment.Half(index) = block.scale;
  if (kCoding.has_offsets) segment.Half(kLayout.scale_count + index) = block.offset;
  if constexpr (kCoding.step_bit_count > 0) {
    std::array<uint8_t, 32> steps = {};
    std::ranges::copy(block.scale_steps, steps.begin());
    std::ranges::copy(block.offset_steps, steps.begin() + kLayout.group_count);
    segment.WriteQuads<kCoding.step_bit_count, kLayout.step_quad_count>(kLayout.steps_word,
                                                                        steps.data());
  }
  for (int i = 0; i < kFormat.block_size / kMaxGroupSize; ++i) {
    segment.WriteQuads<kCoding.code_bit_count, kQuadsPerBlock>(
        kLayout.codes_word + (index + i) * kLayout.block_word_count,
        &block.codes[i * kMaxGroupSize]);
  }
}

UnpackedBlock ReadBlock(const WeightFormat& format, int index, const OutputSegment& segment) {
  const GroupedLayout layout(format);
  UnpackedBlock block = {.scale = segment.Half(index)};
  if (format.coding.has_offsets) block.offset = segment.Half(layout.scale_count + index);
  std::array<uint8_t, 32> steps = {};
  segment.ReadQuads(format.coding.step_bit_count, layout.step_quad_count, layout.steps_word,
                    steps.data());
  std::copy_n(steps.begin(), layout.group_count, block.scale_steps.begin());
  std::copy_n(steps.begin() + layout.group_count, layout.group_count, block.offset_steps.begin());
  for (int i = 0; i < format.block_size / kMaxGroupSize; ++i) {
    segment.ReadQuads(format.coding.code_bit_count, kQuadsPerBlock,
                      layout.codes_word + (index + i) * layout.block_word_count,
                      &block.codes[i * kMaxGroupSize]);
  }
  return block;
}

}  // namespace

void WriteToGroupedPanels(WeightRows rows, int first_output, const Matrix& matrix,
                          int panel_width) {
  VisitGroupedType(matrix.type, [&](auto type) {
    constexpr NumberType kType = decltype(type)::value;
    static constexpr WeightFormat kFormat = FormatOf(kType);
    static constexpr GroupedLayout kLayout(kFormat);
    const size_t block_count = matrix.input_count / kFormat.block_size;
    UnpackedBlock block;
    // Every row's part of one segment is written before the next, which keeps it in the L1 cache.
    for (size_t first = 0; first < block_count; first += kLayout.scale_count) {
      for (int row = 0; row < rows.count; ++row) {
        const OutputSegment segment(matrix, kLayout, panel_width, first_output + row,
                                    static_cast<int>(first / kLayout.scale_count));
        for (int i = 0; i < kLayout.scale_count && first + i < block_count; ++i) {
          const size_t at = (row * block_count + first + i) * kFormat.gguf_block_size_bytes;
          UnpackBlock(kType, &rows.values[at], block);
          WriteBlock<kType>(block, i, segment);
        }
      }
    }
  });
}

void ReadFromGroupedPanels(const Matrix& matrix, int panel_width, int output, float* row) {
  const WeightFormat format = FormatOf(matrix.type);
  const GroupedLayout layout(format);
  for (int first = 0; first < matrix.input_count; first += format.block_size) {
    const OutputSegment segment(matrix, layout, panel_width, output, first / kSegmentSize);
    const UnpackedBlock block =
        ReadBlock(format, first % kSegmentSize / format.block_size, segment);
    for (int index = 0; index < format.block_size / format.coding.group_size; ++index) {
      const WeightGroup group = GroupOf(format.coding, block, index);
      for (int i = 0; i < group.size; ++i) *row++ = group[i];
    }
  }
}

}  // namespace lockstep::compute
