#include "compute_service/model/activations.h"

#include <algorithm>

namespace lockstep::compute {
namespace {

int QkvSize(const ModelSpec& spec) { return spec.query_size() + 2 * spec.kv_size(); }
int NarrowSize(const ModelSpec& spec) { return std::max(spec.hidden_size, spec.query_size()); }
int DenseMlpSize(const ModelSpec& spec) {
  return std::ranges::count(spec.has_experts, false) > 0 ? spec.mlp_size : 0;
}

int64_t WideSize(const ModelSpec& spec) {
  return std::max<int64_t>(std::max(QkvSize(spec), 2 * DenseMlpSize(spec)),
                           int64_t{2} * spec.expert_size * spec.routing.chosen_count);
}

}  // namespace

int Activations::LinearRowCount(const ModelSpec& spec) {
  return std::max(1, spec.routing.chosen_count);
}

int Activations::LinearInputCount(const ModelSpec& spec) {
  return std::max({NarrowSize(spec), DenseMlpSize(spec), spec.expert_size});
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
  const Tensor qkv = dense(wide, QkvSize(spec));
  const Tensor gate_up = dense(wide, 2 * DenseMlpSize(spec));
  const Tensor expert_gate_up = dense(wide, 2 * spec.expert_size);
  return Activations{.residual = dense(residual, spec.hidden_size),
                     .normed = dense(narrow, spec.hidden_size),
                     .attended = dense(narrow, spec.query_size()),
                     .qkv = qkv,
                     .q = qkv.Columns(0, spec.query_size()),
                     .k = qkv.Columns(spec.query_size(), spec.kv_size()),
                     .v = qkv.Columns(spec.query_size() + spec.kv_size(), spec.kv_size()),
                     .gate_up = gate_up,
                     .gate = gate_up.Columns(0, DenseMlpSize(spec)),
                     .router_logits = dense(router_logits, spec.routing.expert_count),
                     .routes = routes,
                     .dispatched = dense(dispatched, spec.hidden_size),
                     .expert_gate_up = expert_gate_up,
                     .expert_gate = expert_gate_up.Columns(0, spec.expert_size),
                     .logits = dense(logits, spec.token_count).Rows(0, logit_row_count)}
      .FirstRows(row_count);
}

Activations Activations::FirstRows(int row_count) const {
  Activations a = *this;
  for (Tensor* tensor : {&a.residual, &a.normed, &a.attended, &a.qkv, &a.q, &a.k, &a.v, &a.gate_up,
                         &a.gate, &a.router_logits}) {
    tensor->row_count = row_count;
  }
  for (Tensor* tensor : {&a.dispatched, &a.expert_gate_up, &a.expert_gate}) {
    tensor->row_count = row_count * routes.spec.chosen_count;
  }
  return a;
}

}  // namespace lockstep::compute
