// A checkpoint's weights on a device. tensor_loader.h says in which types.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compute_service/backend/device.h"
#include "compute_service/model/checkpoint.h"

namespace lockstep::compute {

struct SharedMlpWeights {
  int size = 0;
  LinearWeights gate_up;
  LinearWeights down;
  std::optional<LinearWeights> gate;  // For SharedMlp::kGated.
  // For SharedMlp::kNormed.
  NormWeights output_norm;
  NormWeights router_norm;
  NormWeights expert_input_norm;
  NormWeights expert_output_norm;
};

// What makes an embedding for each layer, in small Gemmas.
struct LayerInputWeights {
  Matrix table;
  LinearWeights projection;
  NormWeights norm;
};

// What feeds such an embedding into its layer.
struct OwnInputWeights {
  LinearWeights gate;
  LinearWeights projection;
  NormWeights norm;
};

// A recurrent layer has its projections in `qkv` and `attention_output`.
struct Layer {
  NormWeights attention_norm;
  LinearWeights qkv;  // See Activations::ForLayer for the order of its outputs.
  std::optional<NormWeights> query_norm;
  std::optional<NormWeights> key_norm;
  std::optional<NormWeights> value_norm;  // In Gated DeltaNet, of each head's output.
  AttentionSpec attention;
  const float* sinks = nullptr;  // [query_head], or null.
  bool has_output_gate = false;
  bool values_are_keys = false;
  std::optional<RecurrentWeights> recurrence;
  LinearWeights attention_output;
  std::optional<NormWeights> attention_output_norm;

  NormWeights mlp_norm;
  int mlp_size = 0;
  std::optional<LinearWeights> router;  // If set, `gate_up` and `down` hold experts.
  RoutingSpec routing;
  LinearWeights gate_up;
  GateSpec gate;
  LinearWeights down;
  std::optional<SharedMlpWeights> shared_mlp;
  std::optional<NormWeights> mlp_output_norm;

  std::optional<OwnInputWeights> own_input;
  float residual_scale = 1;  // Multiplies each block's output.
  float output_scale = 1;    // Multiplies the residual at the layer's end.
};

// What makes a prediction head's input: see StoredPredictionHead.
struct PredictionInputWeights {
  NormWeights embedding_norm;
  NormWeights hidden_norm;
  LinearWeights projection;
};

struct Weights {
  Matrix embedding;
  float embedding_scale = 1;
  std::optional<LayerInputWeights> layer_inputs;
  PredictionInputWeights prediction_input;  // Only in a prediction head.
  std::vector<Layer> layers;
  NormWeights final_norm;
  LinearWeights head;
  // The error bounds of the estimates that `int8_head` gives or, in a 16-bit mode, of the head's
  // own logits.
  ErrorBounds head_bounds;
  std::optional<LinearWeights> int8_head;
  // What LinearWeights::rest points to.
  std::vector<std::shared_ptr<const LinearWeights>> later_parts;
  // A hash of the tensors and of the settings that affect the arithmetic. It does not depend on how
  // the files were sharded.
  std::string hash;
};

// kBounded adds the error bounds, and in an exact mode the int8 copy.
enum class HeadForm { kPlain, kBounded };

// What kBounded adds.
int64_t HeadBoundsSizeBytes(const ModelSpec& spec, Precision precision);

absl::StatusOr<Weights> LoadWeights(const Checkpoint& checkpoint, Precision precision,
                                    Device& device, HeadForm head_form = HeadForm::kPlain);

// The checkpoint's prediction head, as a model of one layer that shares the tables of `model`.
absl::StatusOr<Weights> LoadPredictionHead(const Checkpoint& checkpoint, Precision precision,
                                           Device& device, const Weights& model);

}  // namespace lockstep::compute
