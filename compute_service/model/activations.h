// The tensors of a forward pass, [token, ...], allocated once. Those that are never alive together
// share their memory.

#pragma once

#include <cstdint>

#include "compute_service/backend/device.h"
#include "compute_service/model/weights.h"

namespace lockstep::compute {

struct Activations {
  // What a pass needs for each token, and for each token whose logits are wanted.
  static int64_t RowSizeBytes(const ModelSpec& spec, Precision precision);
  static int64_t LogitRowSizeBytes(const ModelSpec& spec);

  // The most rows that one token has in a linear layer's input, and the width of the widest such
  // input.
  static int LinearRowCount(const ModelSpec& spec);
  static int LinearInputCount(const ModelSpec& spec);

  static absl::StatusOr<Activations> Create(Device& device, const ModelSpec& spec, int row_count,
                                            int logit_row_count);

  // The same memory, for a pass of fewer tokens.
  Activations FirstRows(int row_count) const;
  // After FirstRows: adds the tensors whose widths depend on the layer.
  Activations ForLayer(const Layer& layer) const;
  // After FirstRows: a tensor of any width that a layer needs, in the memory of `qkv`.
  Tensor Wide(int column_count) const;

  Tensor residual;  // [token, hidden]
  Tensor normed;    // [token, hidden]
  // [token, hidden]: a block's output, in a model that does more with it than add it to `residual`.
  Tensor branch;
  Tensor layer_inputs;  // [token, layer * layer_input_size]
  Tensor attended;      // What attention or the recurrence gives, in the memory of `normed`.
  // The next five are views of this tensor, in that order. A layer may lack any of them.
  Tensor qkv;
  Tensor recurrent_input;  // In LFM2, the product of this and `v`.
  Tensor q;
  Tensor output_gate;
  Tensor k;
  Tensor v;
  Tensor gate_up;        // Shares the memory of `qkv`.
  Tensor gate;           // Its first half.
  Tensor router_logits;  // [token, expert]
  Routes routes;
  Tensor dispatched;      // [token * choice, hidden]: the experts' inputs, and then their outputs.
  Tensor expert_gate_up;  // [token * choice, ...], in the memory of `qkv`.
  Tensor expert_gate;     // Its first half.
  Tensor logits;          // [wanted token, vocabulary]
};

}  // namespace lockstep::compute
