// The tensors of a forward pass, [token, ...], allocated once. Those that are never alive together
// share their memory.

#pragma once

#include <cstdint>

#include "compute_service/backend/device.h"
#include "compute_service/model/model_spec.h"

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
  // After FirstRows: adds the tensors whose widths depend on the layer, which are those of its
  // attention and its MLP or experts.
  Activations ForLayer(const AttentionSpec& attention, int mlp_size) const;

  Tensor residual;  // [token, hidden]
  Tensor normed;    // [token, hidden]
  Tensor attended;  // [token, query_head * head_size], in the memory of `normed`.
  Tensor qkv;       // `q`, `k` and `v` are views of this tensor.
  Tensor q;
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
