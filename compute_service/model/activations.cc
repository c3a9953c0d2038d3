#include "compute_service/model/activations.h"

#include <algorithm>
#include <numeric>

namespace lockstep::compute {
namespace {

// The next two are the most that any layer needs of the two buffers, for one token.
int NarrowSize(const ModelSpec& spec) {
  return std::max(spec.hidden_size, spec.MaxOverLayers([](const LayerSpec& layer) {
    return layer.recurrence ? layer.recurrence->output_size() : layer.query_size();
  }));
}

int64_t LayerInputsSize(const ModelSpec& spec) {
  return int64_t{spec.layer_input_size} * spec.layer_count();
}

int64_t WideSize(const ModelSpec& spec) {
  int64_t size = LayerInputsSize(spec);
  for (const LayerSpec& layer : spec.layers) {
    const int mlp_count = layer.has_experts ? spec.routing.chosen_count : 1;
    size = std::max(
        {size, int64_t{layer.query_size()} * (layer.output_gate ? 2 : 1) + 2 * layer.kv_size(),
         int64_t{2} * layer.mlp_size * mlp_count, int64_t{2} * layer.shared_mlp_size});
    if (const std::optional<RecurrentSpec>& own = layer.recurrence) {
      size = std::max<int64_t>(size,
                               own->input_size() + own->output_size() * (own->is_delta() ? 1 : 2));
    }
  }
  return size;
}

int BranchSize(const ModelSpec& spec) {
  const auto needs_it = [](const LayerSpec& layer) {
    return layer.output_norms || layer.shared_mlp != SharedMlp::kNone || layer.kv_source_layer >= 0;
  };
  return spec.residual_scale != 1 || std::ranges::any_of(spec.layers, needs_it) ? spec.hidden_size
                                                                                : 0;
}

Tensor Reshaped(Tensor tensor, int column_count) {
  return {tensor.data, tensor.row_count, column_count, static_cast<size_t>(column_count)};
}

}  // namespace

int Activations::LinearRowCount(const ModelSpec& spec) {
  return std::max(1, spec.routing.chosen_count);
}

int Activations::LinearInputCount(const ModelSpec& spec) {
  return std::max({NarrowSize(spec), spec.MaxOverLayers(&LayerSpec::mlp_size),
                   spec.MaxOverLayers(&LayerSpec::shared_mlp_size), spec.layer_input_size});
}

int64_t Activations::RowSizeBytes(const ModelSpec& spec, Precision precision) {
  const int64_t routed =
      spec.routing.expert_count + int64_t{spec.routing.chosen_count} * (spec.hidden_size + 3);
  // A back end keeps a linear layer's input in int8 or 16 bits, in at most two bytes an element.
  const int64_t narrow_bytes = precision != Precision::kFp32
                                   ? int64_t{2} * LinearRowCount(spec) * LinearInputCount(spec)
                                   : 0;
  return int64_t{sizeof(float)} * (spec.hidden_size + NarrowSize(spec) + WideSize(spec) +
                                   BranchSize(spec) + LayerInputsSize(spec) + routed) +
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
  ASSIGN_OR_RETURN(float* branch, device.Allocate<float>(rows * BranchSize(spec)));
  ASSIGN_OR_RETURN(float* layer_inputs, device.Allocate<float>(rows * LayerInputsSize(spec)));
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
                     .branch = dense(branch, BranchSize(spec)),
                     .layer_inputs = dense(layer_inputs, static_cast<int>(LayerInputsSize(spec))),
                     .qkv = dense(wide, 0),
                     .router_logits = dense(router_logits, spec.routing.expert_count),
                     .routes = routes,
                     .dispatched = dense(dispatched, spec.hidden_size),
                     .logits = dense(logits, spec.token_count).Rows(0, logit_row_count)}
      .FirstRows(row_count);
}

Tensor Activations::Wide(int column_count) const { return Reshaped(qkv, column_count); }

Activations Activations::ForLayer(const Layer& layer) const {
  const AttentionSpec& attention = layer.attention;
  const int query_size = attention.query_head_count * attention.head_size;
  const int kv_size =
      attention.kv_source_layer < 0 ? attention.kv_head_count * attention.head_size : 0;
  std::array sizes = {0, query_size, layer.has_output_gate ? query_size : 0, kv_size, kv_size};
  Activations a = *this;
  a.attended = Reshaped(normed, query_size);
  if (layer.recurrence) {
    const RecurrentSpec& spec = layer.recurrence->spec;
    sizes = {spec.input_size(), 0, spec.output_size(), 0, spec.is_delta() ? 0 : spec.input_size()};
    a.attended = Reshaped(normed, spec.output_size());
  }
  a.qkv = Wide(std::reduce(sizes.begin(), sizes.end()));
  const std::array views = {&a.recurrent_input, &a.q, &a.output_gate, &a.k, &a.v};
  for (int i = 0, first = 0; i < std::ssize(views); first += sizes[i++])
    *views[i] = a.qkv.Columns(first, sizes[i]);
  if (layer.values_are_keys) a.qkv.column_count -= kv_size;

  const int mlp_size = layer.mlp_size;
  a.routes.spec = layer.routing;
  a.gate_up = Wide(2 * mlp_size);
  a.gate = a.gate_up.Columns(0, mlp_size);
  a.expert_gate_up = a.gate_up.Rows(0, dispatched.row_count);
  a.expert_gate = a.expert_gate_up.Columns(0, mlp_size);
  return a;
}

Activations Activations::FirstRows(int row_count) const {
  Activations a = *this;
  for (Tensor* tensor :
       {&a.residual, &a.normed, &a.branch, &a.layer_inputs, &a.qkv, &a.router_logits})
    tensor->row_count = row_count;
  a.dispatched.row_count = row_count * routes.spec.chosen_count;
  return a;
}

}  // namespace lockstep::compute
