#include "compute_service/model/rope_rows.h"

#include <algorithm>

namespace lockstep::compute {

RopeRows::RopeRows(const ModelSpec& spec, int max_row_count) : keys_(size_t{2} * max_row_count) {
  for (const RopeTableSpec& table : spec.RopeTables()) {
    tables_.emplace_back(table.rope, table.rotary_size);
    row_size_ += table.rotary_size;
  }
  cached_.resize(row_size_ * keys_.size());
  values_.resize(row_size_ * max_row_count);
}

std::span<const float> RopeRows::RowsAt(Key key) {
  const size_t slot = key.position % keys_.size();
  const std::span<float> rows = std::span(cached_).subspan(slot * row_size_, row_size_);
  if (keys_[slot] == key) return rows;
  keys_[slot] = key;
  ++computed_count_;
  for (size_t offset = 0; const RopeTable& table : tables_) {
    table.FillRow(key.position, rows.subspan(offset, table.head_size()), key.length);
    offset += table.head_size();
  }
  return rows;
}

std::span<const float> RopeRows::For(std::span<const Run> runs) {
  size_t row_count = 0;
  for (const Run& run : runs) row_count += run.row_count;
  for (size_t row = 0; const Run& run : runs) {
    for (int i = 0; i < run.row_count; ++i, ++row) {
      const std::span<const float> rows = RowsAt({run.first_position + i, run.rope_length});
      for (size_t offset = 0; const RopeTable& table : tables_) {
        const size_t size = table.head_size();
        std::ranges::copy(rows.subspan(offset, size), &values_[offset * row_count + row * size]);
        offset += size;
      }
    }
  }
  return std::span(values_).first(row_count * row_size_);
}

void RopeRows::PrepareAfter(std::span<const Run> runs) {
  for (const Run& run : runs) {
    for (int i = 0; i < run.row_count; ++i)
      RowsAt({run.first_position + run.row_count + i, run.rope_length});
  }
}

}  // namespace lockstep::compute
