#include "compute_service/model/activations.h"

#include <algorithm>

namespace lockstep::compute {
namespace {

// The next two are the most that any layer needs of the two buffers, for one token.
int NarrowSize(const ModelSpec& spec) {
  return std::max(spec.hidden_size, spec.MaxOverLayers(&LayerSpec::query_size));
}

int64_t WideSize(const ModelSpec& spec) {
  int64_t size = 0;
  for (const LayerSpec& layer : spec.layers) {
    const int mlp_count = layer.has_experts ? spec.routing.chosen_count : 1;
    size = std::max({size, int64_t{layer.query_size()} + 2 * layer.kv_size(),
                     int64_t{2} * layer.mlp_size * mlp_count});
  }
  return size;
}

Tensor Reshaped(Tensor tensor, int column_count) {
  return {tensor.data, tensor.row_count, column_count, static_cast<size_t>(column_count)};
}

}  // namespace

int Activations::LinearRowCount(const ModelSpec& spec) {
  return std::max(1, spec.routing.chosen_count);
}

int Activations::LinearInputCount(const ModelSpec& spec) {
  return std::max(NarrowSize(spec), spec.MaxOverLayers(&LayerSpec::mlp_size));
}

int64_t Activations::RowSizeBytes(const ModelSpec& spec, Precision precision) {
  const int64_t routed =
      spec.routing.expert_count + int64_t{spec.routing.chosen_count} * (spec.hidden_size + 3);
  // A back end keeps a linear layer's input in int8 or 16 bits, in at most two bytes an element.
  const int64_t narrow_bytes = precision != Precision::kFp32
                                   ? int64_t{2} * LinearRowCount(spec) * LinearInputCount(spec)
                                   : 0;
  return int64_t{sizeof(float)} * (spec.hidden_size + NarrowSize(spec) + WideSize(spec) + routed) +
         narrow_bytes;
}

int64_t Activations::LogitRowSizeBytes(const ModelSpec& spec) {
  return int64_t{sizeof(float)} * spec.token_count;
}

absl::StatusOr<Activations> Activations::Create(Device& device, const ModelSpec& spec,
                                                int row_count, int logit_row_count) {
  const size_t rows = row_count;
  ASSIGN_OR_RETURN(float* residual, device.Allocate<float>(rows * spec.hidden_size));
  ASSIGN_OR_RETURN(float* narrow, device.Allocate<float>(rows * NarrowSize(spec)));
  ASSIGN_OR_RETURN(float* wide, device.Allocate<float>(rows * WideSize(spec)));
  ASSIGN_OR_RETURN(float* logits,
                   device.Allocate<float>(size_t{1} * logit_row_count * spec.token_count));
  const size_t choices = rows * spec.routing.chosen_count;
  ASSIGN_OR_RETURN(float* router_logits, device.Allocate<float>(rows * spec.routing.expert_count));
  ASSIGN_OR_RETURN(float* dispatched, device.Allocate<float>(choices * spec.hidden_size));
  Routes routes = {.spec = spec.routing};
  ASSIGN_OR_RETURN(routes.rows, device.Allocate<int>(choices));
  ASSIGN_OR_RETURN(routes.weights, device.Allocate<float>(choices));
  ASSIGN_OR_RETURN(routes.first_rows, device.Allocate<int>(spec.routing.expert_count + 1));
  ASSIGN_OR_RETURN(routes.tokens, device.Allocate<int>(choices));
  const auto dense = [&](float* data, int column_count) {
    return Tensor{data, row_count, column_count, static_cast<size_t>(column_count)};
  };
  return Activations{.residual = dense(residual, spec.hidden_size),
                     .normed = dense(narrow, spec.hidden_size),
                     .qkv = dense(wide, 0),
                     .router_logits = dense(router_logits, spec.routing.expert_count),
                     .routes = routes,
                     .dispatched = dense(dispatched, spec.hidden_size),
                     .logits = dense(logits, spec.token_count).Rows(0, logit_row_count)}
      .FirstRows(row_count);
}

Activations Activations::ForLayer(const AttentionSpec& attention, int mlp_size) const {
  const int query_size = attention.query_head_count * attention.head_size;
  const int kv_size = attention.kv_head_count * attention.head_size;
  Activations a = *this;
  a.attended = Reshaped(normed, query_size);
  a.qkv = Reshaped(qkv, query_size + 2 * kv_size);
  a.q = a.qkv.Columns(0, query_size);
  a.k = a.qkv.Columns(query_size, kv_size);
  a.v = a.qkv.Columns(query_size + kv_size, kv_size);
  a.gate_up = Reshaped(qkv, 2 * mlp_size);
  a.gate = a.gate_up.Columns(0, mlp_size);
  a.expert_gate_up = a.gate_up.Rows(0, dispatched.row_count);
  a.expert_gate = a.expert_gate_up.Columns(0, mlp_size);
  return a;
}

Activations Activations::FirstRows(int row_count) const {
  Activations a = *this;
  for (Tensor* tensor : {&a.residual, &a.normed, &a.qkv, &a.router_logits})
    tensor->row_count = row_count;
  a.dispatched.row_count = row_count * routes.spec.chosen_count;
  return a;
}

}  // namespace lockstep::compute
