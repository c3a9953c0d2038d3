#include "compute_service/model/rope_rows.h"

namespace lockstep::compute {

RopeRows::RopeRows(const ModelSpec& spec, int max_row_count) {
  size_t row_size = 0;
  for (const RopeTableSpec& table : spec.RopeTables()) {
    tables_.emplace_back(table.rope, table.rotary_size);
    row_size += table.rotary_size;
  }
  values_.resize(row_size * max_row_count);
}

std::span<const float> RopeRows::For(std::span<const Run> runs) {
  size_t size = 0;
  for (const RopeTable& table : tables_) {
    for (const Run& run : runs) {
      for (int i = 0; i < run.row_count; ++i, size += table.head_size()) {
        table.FillRow(run.first_position + i, std::span(values_).subspan(size, table.head_size()),
                      run.rope_length);
      }
    }
  }
  return std::span(values_).first(size);
}

}  // namespace lockstep::compute
