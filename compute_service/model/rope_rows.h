// The cosines and sines that a pass's tokens need, for every rope table of a model. They are
// computed on the host, so that all devices get the same bits. Not thread-safe.

#pragma once

#include <span>
#include <vector>

#include "compute_service/backend/batch.h"
#include "compute_service/model/model_spec.h"

namespace lockstep::compute {

class RopeRows {
 public:
  RopeRows(const ModelSpec& spec, int max_row_count);

  // The result is a Batch's `rope`. It is valid until the next call.
  std::span<const float> For(std::span<const Run> runs);

 private:
  std::vector<RopeTable> tables_;
  std::vector<float> values_;
};

}  // namespace lockstep::compute
