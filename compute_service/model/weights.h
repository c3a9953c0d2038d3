// A checkpoint's weights on a device. Matrices keep their stored type; norms and biases are FP32.
// In the 16-bit modes all but MXFP4 are first rounded to that type, unless it would overflow.
// In the tensor-core modes, matrices hold operands in BF16 or MXFP4.

#pragma once

#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "compute_service/backend/device.h"
#include "compute_service/model/checkpoint.h"

namespace lockstep::compute {

struct Layer {
  NormWeights attention_norm;
  LinearWeights qkv;
  std::optional<NormWeights> query_norm;
  std::optional<NormWeights> key_norm;
  AttentionSpec attention;
  const float* sinks = nullptr;  // [query_head], or null.
  LinearWeights attention_output;
  NormWeights mlp_norm;
  int mlp_size = 0;
  std::optional<LinearWeights> router;  // If set, `gate_up` and `down` hold experts.
  LinearWeights gate_up;
  GateSpec gate;
  LinearWeights down;
};

struct Weights {
  Matrix embedding;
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

// Streams the checkpoint in: at no time is more than a piece of it in memory twice.
absl::StatusOr<Weights> LoadWeights(const Checkpoint& checkpoint, Precision precision,
                                    Device& device, HeadForm head_form = HeadForm::kPlain);

}  // namespace lockstep::compute
