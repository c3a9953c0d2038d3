#include "compute_service/backend/cpu/panels.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#include "common/base/rounding.h"
#include "compute_service/backend/cpu/mxfp4_panels.h"
#include "compute_service/backend/cpu/packed_panels.h"
#include "compute_service/backend/grouped_panels.h"

namespace lockstep::compute {
namespace {

// An output's place among a panel's weights for one input.
template <typename T>
int SlotOf(int output, int panel_width) {
  const int slot = output % panel_width;
  // In BF16 the two vectors are interleaved, so that a shift converts one to FP32 and a bit mask
  // converts the other.
  const int lane_count = panel_width / 2;
  return std::is_same_v<T, Bf16> ? slot % lane_count * 2 + slot / lane_count : slot;
}

// The address of an output's first weight. Its other weights follow at a stride of `panel_width`.
template <typename T>
T* FirstWeight(const Matrix& matrix, int panel_width, int output) {
  const size_t outputs_before = output - output % panel_width;
  return static_cast<T*>(matrix.data) + outputs_before * matrix.input_count +
         SlotOf<T>(output, panel_width);
}

}  // namespace

size_t ExpertSizeBytes(const Matrix& matrix, int panel_width) {
  size_t panel_bytes = 0;
  switch (matrix.type) {
    case NumberType::kBf16:
    case NumberType::kFp16:
    case NumberType::kFp32:
    case NumberType::kInt8:
      panel_bytes = matrix.is_packed
                        ? sizeof(PackedSegment) * CeilDivide(matrix.input_count, kSegmentSize)
                        : SizeBytes(matrix.type) * panel_width * matrix.input_count;
      break;
    case NumberType::kMxfp4:
      panel_bytes = Mxfp4PanelSizeBytes(matrix.input_count, panel_width);
      break;
    case LOCKSTEP_GROUPED_TYPES:
      panel_bytes = GroupedLayout(matrix.format()).PanelSizeBytes(matrix.input_count, panel_width);
      break;
  }
  return CeilDivide(matrix.output_count, panel_width) * panel_bytes;
}

Matrix ExpertOf(Matrix matrix, int panel_width, int expert) {
  matrix.data = static_cast<char*>(matrix.data) + expert * ExpertSizeBytes(matrix, panel_width);
  matrix.expert_count = 1;
  return matrix;
}

void WriteToPanels(std::string_view rows, int first_output, const Matrix& matrix, int panel_width) {
  VisitNumberType(matrix.type, [&]<typename T>(T) {
    // Inputs at a time, which keeps the scattered writes in the L1 cache.
    constexpr size_t kStretch = 256;
    const size_t input_count = matrix.input_count;
    const int row_count = static_cast<int>(rows.size() / sizeof(T) / input_count);
    for (size_t begin = 0; begin < input_count; begin += kStretch) {
      const size_t end = std::min(input_count, begin + kStretch);
      for (int row = 0; row < row_count; ++row) {
        const char* source = rows.data() + row * input_count * sizeof(T);
        T* destination = FirstWeight<T>(matrix, panel_width, first_output + row);
        const size_t stride = panel_width;
        for (size_t i = begin; i < end; ++i) {
          std::memcpy(destination + i * stride, source + i * sizeof(T), sizeof(T));
        }
      }
    }
  });
}

void ReadFromPanels(const Matrix& matrix, int panel_width, int output, float* row) {
  if (FormatOf(matrix.type).is_grouped())
    return ReadFromGroupedPanels(matrix, panel_width, output, row);
  if (matrix.is_packed) {
    const size_t input_count = matrix.input_count;
    return ReadFromPackedPanel(static_cast<const PackedSegment*>(matrix.data) +
                                   output / panel_width * CeilDivide(input_count, kSegmentSize),
                               panel_width, SlotOf<Bf16>(output, panel_width), {row, input_count});
  }
  VisitNumberType(matrix.type, [&]<typename T>(T) {
    const T* weights = FirstWeight<T>(matrix, panel_width, output);
    for (int i = 0; i < matrix.input_count; ++i) row[i] = Widen(weights[i * panel_width]);
  });
}

}  // namespace lockstep::compute
