// A model's folder, read and validated: every tensor that the spec calls for is there in the right
// shape, and no other. Nothing has been copied yet.

#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "compute_service/checkpoint/model_spec.h"
#include "compute_service/checkpoint/stored_matrix.h"

namespace lockstep::compute {

// Layers that share an input, to be stacked into one. Their weights have one type.
struct StoredLinear {
  std::vector<StoredMatrix> weights;  // Their rows, one after another, are [expert, output].
  std::vector<StoredTensor> biases;   // One for each, or none.
  int expert_count = 1;
  bool interleaved = false;  // Each expert's even rows belong before its odd ones.
};

struct StoredLayer {
  StoredTensor attention_norm;
  StoredLinear qkv;
  std::optional<StoredTensor> query_norm;
  std::optional<StoredTensor> key_norm;
  std::optional<StoredTensor> sinks;
  StoredLinear attention_output;
  StoredTensor mlp_norm;
  std::optional<StoredLinear> router;  // With one, the next two are experts.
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
  int64_t parameter_count = 0;
  int64_t size_bytes = 0;
  bool has_mxfp4 = false;
};

// An error names the file, and the tensor or field.
absl::StatusOr<Checkpoint> OpenCheckpoint(const std::filesystem::path& folder);

// The same from tensors that are at hand.
absl::StatusOr<Checkpoint> MakeCheckpoint(const ModelSpec& spec, StoredTensors tensors);

}  // namespace lockstep::compute
