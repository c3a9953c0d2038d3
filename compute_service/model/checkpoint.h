// A model's folder, read and validated: every tensor that the spec calls for is there in the right
// shape, and no other. Nothing has been copied yet. family.h opens one.

#pragma once

#include <filesystem>
#include <optional>
#include <vector>

#include "compute_service/checkpoint/tensor_reader.h"
#include "compute_service/model/model_spec.h"

namespace lockstep::compute {

struct StoredRecurrence {
  StoredTensor taps;  // [channel, 1, tap]
  std::optional<StoredTensor> bias;
  // The rest is for Gated DeltaNet.
  StoredTensor decay_rates;
  bool has_rate_logs = false;  // The rates are stored as ln(-rate).
  StoredTensor time_biases;
  StoredTensor norm;
};

struct StoredSharedMlp {
  StoredLinear gate_up;
  StoredLinear down;
  StoredLinear gate;  // For SharedMlp::kGated.
  // For SharedMlp::kNormed.
  StoredTensor output_norm;
  StoredTensor router_scales;
  StoredTensor expert_input_norm;
  StoredTensor expert_output_norm;
};

// The projections and the norm that make Gemma's embeddings for each layer, or that feed one of
// them into its layer.
struct StoredLayerInputs {
  StoredLinear first;
  StoredLinear second;
  StoredTensor norm;
};

// A recurrent layer has its projections in `qkv` and `attention_output`.
struct StoredLayer {
  StoredTensor attention_norm;
  StoredLinear qkv;
  std::optional<StoredTensor> query_norm;
  std::optional<StoredTensor> key_norm;
  std::optional<StoredTensor> sinks;
  std::optional<StoredRecurrence> recurrence;
  StoredLinear attention_output;
  std::optional<StoredTensor> attention_output_norm;
  StoredTensor mlp_norm;
  std::optional<StoredLinear> router;  // If set, `gate_up` and `down` hold experts.
  std::optional<StoredTensor> expert_biases;
  std::optional<StoredTensor> expert_scales;
  StoredLinear gate_up;
  StoredLinear down;
  std::optional<StoredSharedMlp> shared_mlp;
  std::optional<StoredTensor> mlp_output_norm;
  std::optional<StoredLayerInputs> own_input;  // The gate, and then the projection.
  std::optional<StoredTensor> output_scale;
};

// A multi-token-prediction head: one more attention layer. From the model's last hidden state at a
// position and the token after it, it predicts the token after that.
struct StoredPredictionHead {
  ModelSpec spec;  // The model's, with that one layer.
  StoredTensor embedding_norm;
  StoredTensor hidden_norm;
  StoredLinear projection;  // Of the two normed vectors, joined in that order.
  StoredLayer layer;
  StoredTensor final_norm;
  TensorTotals totals;
};

struct Checkpoint {
  const StoredMatrix& head_matrix() const { return (head ? *head : embedding).weights[0]; }

  ModelSpec spec;
  StoredLinear embedding;
  std::optional<StoredLayerInputs> layer_inputs;  // The table, and then the projection.
  std::vector<StoredLayer> layers;
  StoredTensor final_norm;
  std::optional<StoredLinear> head;  // Absent when it is the embedding.
  float norm_offset = 0;  // Added to the weights of every norm but those in StoredRecurrence.
  TensorTotals totals;    // Without the prediction head.
  // NOT_FOUND if there is none. It changes no output, so its faults do not keep the model from
  // running.
  absl::StatusOr<StoredPredictionHead> prediction_head = NotFound("there is no prediction head");
};

}  // namespace lockstep::compute
