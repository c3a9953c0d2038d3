// Recognizes the tensors of a linear layer in AWQ, GPTQ, compressed-tensors, NVFP4 or FP8, and
// checks that their types and shapes go together.

#pragma once

#include <string>

#include "compute_service/checkpoint/quantized_tensors.h"
#include "compute_service/checkpoint/tensor_list.h"

namespace lockstep::compute {

// `layer` is the name that its tensors share, with the dot: "model.layers.0.mlp.up_proj.".
bool IsQuantizedLayer(const TensorList& tensors, const std::string& layer);

absl::StatusOr<QuantizedTensors> TakeQuantizedLayer(TensorList& tensors, const std::string& layer,
                                                    int output_count, int input_count);

}  // namespace lockstep::compute
