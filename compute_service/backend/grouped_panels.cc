#include "compute_service/backend/grouped_panels.h"

#include <bit>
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

  void WriteNumber(const GroupCoding& coding, int index, uint32_t bits) const {
    if (coding.scale_size_bytes() == 4) {
      Word(index) = bits;
    } else {
      Half(index) = static_cast<uint16_t>(bits);
    }
  }
  uint32_t ReadNumber(const GroupCoding& coding, int index) const {
    return coding.scale_size_bytes() == 4 ? Word(index) : Half(index);
  }

  // For steps of 8 bits.
  uint8_t& Step(int first_word, int index) const {
    return reinterpret_cast<uint8_t*>(&Word(first_word + index / 4))[index % 4];
  }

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
  uint16_t& Half(int index) const { return reinterpret_cast<uint16_t*>(start_)[At(index)]; }
  uint32_t& Word(int index) const { return reinterpret_cast<uint32_t*>(start_)[At(index)]; }

  char* start_;
  int panel_width_;
  int slot_;
};

// Here and below, `index` counts the format's blocks within the segment.
int NumberIndexOf(const WeightFormat& format, int kind, int index) {
  return (kind * kSegmentSize + index * format.block_size) >>
         std::countr_zero<uint32_t>(format.scale_span);
}

template <NumberType kType>
void WriteBlock(const WeightFormat& format, const GroupedLayout& layout, const UnpackedBlock& block,
                int index, const OutputSegment& segment) {
  constexpr GroupCoding kCoding = FormatOf(kType).coding;
  for (int kind = 0; kind < kCoding.kind_count(); ++kind) {
    segment.WriteNumber(format.coding, NumberIndexOf(format, kind, index), block.numbers[kind]);
  }
  if constexpr (kCoding.has_fp8_steps) {
    const int count = format.block_size / kCoding.group_size;
    for (int i = 0; i < count; ++i) {
      segment.Step(layout.steps_word, index * count + i) = block.scale_steps[i];
    }
  } else if constexpr (kCoding.step_bit_count > 0) {
    constexpr GroupedLayout kLayout(FormatOf(kType));
    std::array<uint8_t, 32> steps = {};
    std::ranges::copy(block.scale_steps, steps.begin());
    std::ranges::copy(block.offset_steps, steps.begin() + kLayout.group_count);
    constexpr int kBitCount = kLayout.has_folded_steps ? 4 : kCoding.step_bit_count;
    segment.WriteQuads<kBitCount, kLayout.step_quad_count>(kLayout.steps_word, steps.data());
    if (kLayout.has_folded_steps) {
      uint32_t plane = 0;
      for (int i = 0; i < 8; ++i) plane |= steps[i] >> 4 << (i % 4 * 8 + i / 4 * 2);
      segment.WriteNumber(kCoding, 1, plane | plane >> 12);
    }
  }
  for (int first = 0; first < format.block_size; first += kMaxGroupSize) {
    segment.WriteQuads<kCoding.code_bit_count, kQuadsPerBlock>(
        layout.CodesWordOf(index * format.block_size + first), &block.codes[first]);
  }
}

UnpackedBlock ReadBlock(const WeightFormat& format, int index, const OutputSegment& segment) {
  const GroupedLayout layout(format);
  UnpackedBlock block;
  for (int kind = 0; kind < format.coding.kind_count(); ++kind) {
    block.numbers[kind] = segment.ReadNumber(format.coding, NumberIndexOf(format, kind, index));
  }
  std::array<uint8_t, 32> steps = {};
  segment.ReadQuads(layout.has_folded_steps ? 4 : format.coding.step_bit_count,
                    layout.step_quad_count, layout.steps_word, steps.data());
  for (int i = 0; layout.has_folded_steps && i < 8; ++i) {
    steps[i] |= UnfoldSteps(segment.ReadNumber(format.coding, 1), i / 4) >> i % 4 * 8 & 255;
  }
  const int count = format.block_size / format.coding.group_size;
  std::copy_n(&steps[index * count], count, block.scale_steps.begin());
  std::copy_n(&steps[layout.group_count + index * count], count, block.offset_steps.begin());
  for (int first = 0; first < format.block_size; first += kMaxGroupSize) {
    segment.ReadQuads(format.coding.code_bit_count, kQuadsPerBlock,
                      layout.CodesWordOf(index * format.block_size + first), &block.codes[first]);
  }
  return block;
}

}  // namespace

void WriteToGroupedPanels(WeightRows rows, int first_output, const Matrix& matrix,
                          int panel_width) {
  const WeightFormat format = matrix.format();
  const GroupedLayout layout(format);
  const size_t block_count = matrix.input_count / format.block_size;
  const int segment_block_count = kSegmentSize / format.block_size;
  auto* write_block = WriteBlock<kFirstGroupedType>;
  VisitGroupedType(matrix.type,
                   [&](auto type) { write_block = WriteBlock<decltype(type)::value>; });
  UnpackedBlock block;
  // Every row's part of one segment is written before the next, which keeps it in the L1 cache.
  for (size_t first = 0; first < block_count; first += segment_block_count) {
    for (int row = 0; row < rows.count; ++row) {
      const OutputSegment segment(matrix, layout, panel_width, first_output + row,
                                  static_cast<int>(first / segment_block_count));
      for (int i = 0; i < segment_block_count && first + i < block_count; ++i) {
        const size_t at = (row * block_count + first + i) * format.block_size_bytes;
        UnpackBlock(matrix.type, format, &rows.values[at], block);
        write_block(format, layout, block, i, segment);
      }
    }
  }
}

void ReadFromGroupedPanels(const Matrix& matrix, int panel_width, int output, float* row) {
  const WeightFormat format = matrix.format();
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
