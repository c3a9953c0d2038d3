#include "compute_service/checkpoint/stored_matrix.h"

#include <fmt/format.h>

#include <algorithm>
#include <numeric>

#include "common/base/rounding.h"
#include "compute_service/numerics/grouped_weights.h"

namespace lockstep::compute {
namespace {

std::vector<int64_t> Stacked(std::optional<int> expert_count, std::vector<int64_t> shape) {
  if (expert_count) shape.insert(shape.begin(), *expert_count);
  return shape;
}

absl::Status CheckScales(const StoredMatrix& matrix, WeightRows rows, int expert,
                         int first_output) {
  const WeightFormat format = FormatOf(matrix.values.type);
  const size_t at = format.is_grouped() ? FindBlockThatIsNotFinite(matrix.values.type, rows.values)
                                              .value_or(std::string_view::npos)
                                        : rows.scales.find(static_cast<char>(kMxfp4NanScale));
  if (at == std::string_view::npos) return absl::OkStatus();
  const size_t block_count = matrix.shape.input_count / format.block_size;
  return InvalidArgument("{}: the scale of block {} of row {}{} is {}; the checkpoint is damaged",
                         matrix.scales.value_or(matrix.values).place, at % block_count,
                         first_output + at / block_count,
                         matrix.shape.expert_count ? fmt::format(" of expert {}", expert) : "",
                         format.is_grouped() ? "not finite" : "255, which is NaN");
}

// Within each head, the even rows go to the first half and the odd rows to the second.
WeightRows DeinterleaveHeads(WeightRows rows, int head_size, std::string& values) {
  values.clear();
  for (int row = 0; row < rows.count; ++row) {
    values += rows.Rows(static_cast<int>(InterleavedIndex(row, head_size)), 1).values;
  }
  return {rows.count, values};
}

// GGUF has each MXFP4 block's scale before its codes, and weights j and j + 16 in byte j.
WeightRows FromGgufMxfp4(WeightRows rows, std::string& codes, std::string& scales) {
  scales.resize(rows.values.size() / (kMxfp4BlockSizeBytes + 1));
  codes.resize(scales.size() * kMxfp4BlockSizeBytes);
  const char* from = rows.values.data();
  char* to = codes.data();
  for (char& scale : scales) {
    scale = *from++;
    for (int i = 0; i < kMxfp4BlockSizeBytes / 2; ++i, from += 2) {
      to[i] = static_cast<char>((from[0] & 15) | (from[1] & 15) << 4);
      to[i + kMxfp4BlockSizeBytes / 2] = static_cast<char>((from[0] >> 4 & 15) | (from[1] & 0xF0));
    }
    to += kMxfp4BlockSizeBytes;
  }
  return {rows.count, codes, scales};
}

}  // namespace

std::vector<int64_t> MatrixShape::OfFloats() const {
  if (transposed) return Stacked(expert_count, {input_count, output_count});
  return Stacked(expert_count, {output_count, input_count});
}

std::vector<int64_t> MatrixShape::OfBlocks() const {
  return Stacked(expert_count, {output_count, input_count / kMxfp4BlockSize, kMxfp4BlockSizeBytes});
}

std::vector<int64_t> MatrixShape::OfScales() const {
  return Stacked(expert_count, {output_count, input_count / kMxfp4BlockSize});
}

StoredMatrix::Placement StoredMatrix::PlacementOf(int row) const {
  const int period = std::reduce(repeated_parts.begin(), repeated_parts.end());
  if (period == 0) return {row, shape.output_count - row};
  const int repeat_count = shape.output_count / period;
  int within = row % period;
  int first = 0;
  auto size = repeated_parts.begin();
  for (; within >= *size; within -= *size++) first += *size * repeat_count;
  return {first + row / period * *size + within, *size - within};
}

absl::Status StoredMatrix::ReadInPieces(Reader read) const {
  const int expert_count = shape.expert_count.value_or(1);
  const WeightRows experts = {expert_count, values.bytes, scales ? scales->bytes : ""};
  const size_t row_bytes = values.bytes.size() / expert_count / shape.output_count;
  const int piece_row_count = RoundUp(static_cast<int>(CeilDivide(kPieceSizeBytes, row_bytes)),
                                      std::lcm(64, std::max(1, values.interleaved_head_size)));
  std::string turned;
  std::string joined;
  std::string separated;
  std::string mxfp4_codes;
  std::string mxfp4_scales;
  for (int expert = 0; expert < expert_count; ++expert) {
    WeightRows all = experts.Rows(expert, 1);
    all.count = shape.output_count;
    if (shape.transposed && !scales) {
      turned = Transposed(all.values, values.type, shape.input_count);
      all.values = turned;
    }
    for (int first = 0; first < all.count; first += piece_row_count) {
      WeightRows rows = all.Rows(first, std::min(piece_row_count, all.count - first));
      if (parts) {
        RETURN_IF_ERROR(parts->ReadBlocks(first, rows.count, joined));
        parts->Release();
        RETURN_IF_ERROR(read({rows.count, joined}, expert, first));
        continue;
      }
      if (values.interleaved_head_size > 0)
        rows = DeinterleaveHeads(rows, values.interleaved_head_size, separated);
      if (values.type == NumberType::kMxfp4 && !scales)
        rows = FromGgufMxfp4(rows, mxfp4_codes, mxfp4_scales);
      RETURN_IF_ERROR(CheckScales(*this, rows, expert, first));
      RETURN_IF_ERROR(read(rows, expert, first));
      // Release the whole file, since the operating system maps neighbouring pages along with a
      // piece.
      values.Release();
      if (scales) scales->Release();
    }
  }
  return absl::OkStatus();
}

std::string Transposed(std::string_view bytes, NumberType type, size_t row_count) {
  std::string turned(bytes.size(), '\0');
  VisitNumberType(type, [&]<typename T>(T) {
    // Rows at a time, which keeps the scattered reads in the L1 cache.
    constexpr size_t kBand = 32;
    const size_t column_count = bytes.size() / sizeof(T) / row_count;
    for (size_t first = 0; first < row_count; first += kBand) {
      for (size_t column = 0; column < column_count; ++column) {
        for (size_t row = first; row < std::min(first + kBand, row_count); ++row) {
          std::memcpy(&turned[(column * row_count + row) * sizeof(T)],
                      &bytes[(row * column_count + column) * sizeof(T)], sizeof(T));
        }
      }
    }
  });
  return turned;
}

}  // namespace lockstep::compute
