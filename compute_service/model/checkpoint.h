// A model's folder, read and validated: every tensor that the spec calls for is there in the right
// shape, and no other. Nothing has been copied yet. family.h opens one.

#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "compute_service/checkpoint/tensor_reader.h"
#include "compute_service/model/model_spec.h"

namespace lockstep::compute {

struct StoredLayer {
  StoredTensor attention_norm;
  StoredLinear qkv;
  std::optional<StoredTensor> query_norm;
  std::optional<StoredTensor> key_norm;
  std::optional<StoredTensor> sinks;
  StoredLinear attention_output;
  StoredTensor mlp_norm;
  std::optional<StoredLinear> router;  // If set, `gate_up` and `down` hold experts.
  StoredLinear gate_up;
  StoredLinear down;
};

struct Checkpoint {
  const StoredMatrix& head_matrix() const { return (head ? *head : embedding).weights[0]; }

  ModelSpec spec;
  StoredLinear embedding;
  std::vector<StoredLayer> layers;
  StoredTensor final_norm;
  std::optional<StoredLinear> head;  // Absent when it is the embedding.
  TensorTotals totals;
};

}  // namespace lockstep::compute
