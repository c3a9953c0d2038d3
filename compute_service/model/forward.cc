#include "compute_service/model/forward.h"

namespace lockstep::compute {
namespace {

using Kind = Elementwise::Kind;

void Scale(Ops& ops, float factor, Tensor tensor) {
  if (factor != 1) ops.Apply({Kind::kScale, factor}, tensor, tensor, tensor);
}

void EmbedTokens(Ops& ops, const Weights& weights, const Batch& batch, const Activations& a) {
  ops.Embed(batch, weights.embedding, a.residual);
  Scale(ops, weights.embedding_scale, a.residual);
  if (!weights.layer_inputs) return;

  // Each layer's input is the mean, at unit variance, of a projection of the embedding and a row of
  // its own table.
  const LayerInputWeights& own = *weights.layer_inputs;
  const Tensor looked_up = a.Wide(a.layer_inputs.column_count);
  const auto root = [](int size) { return std::sqrt(static_cast<float>(size)); };
  ops.Linear(a.residual, own.projection, Write::kReplace, a.layer_inputs);
  Scale(ops, 1 / root(a.residual.column_count), a.layer_inputs);
  ops.RmsNorm(a.layer_inputs, own.norm, a.layer_inputs);
  ops.Embed(batch, own.table, looked_up);
  ops.Apply({Kind::kAdd, root(own.norm.size), 1 / root(2)}, a.layer_inputs, looked_up,
            a.layer_inputs);
}

void EmbedPrediction(Ops& ops, const Weights& weights, const Batch& batch, Tensor joined,
                     const Activations& a) {
  const PredictionInputWeights& own = weights.prediction_input;
  const int width = a.residual.column_count;
  ops.Embed(batch, weights.embedding, a.residual);
  ops.RmsNorm(a.residual, own.embedding_norm, joined.Columns(0, width));
  ops.RmsNorm(joined.Columns(width, width), own.hidden_norm, joined.Columns(width, width));
  ops.Linear(joined, own.projection, Write::kReplace, a.residual);
}

void AddBranch(Ops& ops, const Layer& layer, const std::optional<NormWeights>& norm,
               const Activations& a) {
  if (norm) ops.RmsNorm(a.branch, *norm, a.branch);
  ops.Apply({Kind::kAdd, layer.residual_scale}, a.residual, a.branch, a.residual);
}

// The last step of a block.
void ProjectAndAdd(Ops& ops, const Layer& layer, Tensor input, const LinearWeights& projection,
                   const std::optional<NormWeights>& norm, const Activations& a) {
  if (!norm && layer.residual_scale == 1)
    return ops.Linear(input, projection, Write::kAdd, a.residual);
  ops.Linear(input, projection, Write::kReplace, a.branch);
  AddBranch(ops, layer, norm, a);
}

void StoreKv(Ops& ops, const Layer& layer, const Batch& batch, KvPages pages,
             const Activations& a) {
  if (layer.value_norm) ops.RmsNorm(layer.values_are_keys ? a.k : a.v, *layer.value_norm, a.v);
  if (layer.query_norm) ops.RmsNorm(a.q, *layer.query_norm, a.q);
  if (layer.key_norm) ops.RmsNorm(a.k, *layer.key_norm, a.k);
  ops.RopeAndStoreKv(batch, layer.attention, a.q, a.k, a.v, pages);
}

void Attend(Ops& ops, const Layer& layer, const Batch& batch, KvPages pages, const Activations& a) {
  StoreKv(ops, layer, batch, pages, a);
  ops.Attend(batch, layer.attention, layer.sinks, a.q, pages, a.attended);
  if (layer.has_output_gate) ops.Apply({Kind::kSigmoidGate}, a.attended, a.output_gate, a.attended);
}

void Recur(Ops& ops, const Layer& layer, const RecurrentWeights& weights, const Batch& batch,
           StateSlots slots, const Activations& a) {
  const bool is_delta = weights.spec.is_delta();
  if (!is_delta) ops.Apply({Kind::kMultiply}, a.recurrent_input, a.v, a.recurrent_input);
  ops.Recur(batch, weights, a.recurrent_input, slots, a.attended);
  if (layer.value_norm) ops.RmsNorm(a.attended, *layer.value_norm, a.attended);
  ops.Apply({is_delta ? Kind::kSiluGate : Kind::kMultiply}, a.attended, a.output_gate, a.attended);
}

void MlpBlock(Ops& ops, const Layer& layer, const Activations& a) {
  ops.RmsNorm(a.residual, layer.mlp_norm, a.normed);
  ops.GatedLinear(a.normed, layer.gate_up, layer.gate, a.gate_up);
  ProjectAndAdd(ops, layer, a.gate, layer.down, layer.mlp_output_norm, a);
}

// These two read `a.normed`. The first leaves the experts' outputs in `a.dispatched`, and the
// second its output in `a.branch`.
void RunExperts(Ops& ops, const Layer& layer, const Activations& a) {
  ops.GatedExpertLinear(a.normed, a.routes, layer.gate_up, layer.gate, a.dispatched,
                        a.expert_gate_up);
  ops.ExpertLinear(a.expert_gate, a.routes, layer.down, a.dispatched);
}

void RunSharedMlp(Ops& ops, const Layer& layer, const SharedMlpWeights& shared,
                  const Activations& a) {
  const Tensor gate_up = a.Wide(2 * shared.size);
  ops.GatedLinear(a.normed, shared.gate_up, layer.gate, gate_up);
  ops.Linear(gate_up.Columns(0, shared.size), shared.down, Write::kReplace, a.branch);
}

void ExpertBlock(Ops& ops, const Layer& layer, const LinearWeights& router, const Activations& a) {
  ops.NormAndRoute(a.residual, {layer.mlp_norm, router, a.normed, a.router_logits}, a.routes);
  RunExperts(ops, layer, a);
  ops.Mix(a.dispatched, a.routes, Write::kAdd, a.residual);
  if (!layer.shared_mlp || !layer.shared_mlp->gate) return;
  const Tensor gate = a.router_logits.Columns(0, 1);
  RunSharedMlp(ops, layer, *layer.shared_mlp, a);
  ops.Linear(a.normed, *layer.shared_mlp->gate, Write::kReplace, gate);
  ops.Apply({Kind::kSigmoidGate}, a.branch, gate, a.branch);
  AddBranch(ops, layer, std::nullopt, a);
}

// See SharedMlp::kNormed.
void NormedExpertBlock(Ops& ops, const Layer& layer, const LinearWeights& router,
                       const SharedMlpWeights& shared, const Activations& a) {
  ops.RmsNorm(a.residual, layer.mlp_norm, a.normed);
  RunSharedMlp(ops, layer, shared, a);
  ops.RmsNorm(a.branch, shared.output_norm, a.branch);

  ops.NormAndRoute(a.residual, {shared.router_norm, router, a.normed, a.router_logits}, a.routes);
  ops.RmsNorm(a.residual, shared.expert_input_norm, a.normed);
  RunExperts(ops, layer, a);
  ops.Mix(a.dispatched, a.routes, Write::kReplace, a.normed);
  ops.RmsNorm(a.normed, shared.expert_output_norm, a.normed);

  ops.Apply({Kind::kAdd}, a.branch, a.normed, a.branch);
  AddBranch(ops, layer, layer.mlp_output_norm, a);
}

void OwnInputBlock(Ops& ops, const Layer& layer, const OwnInputWeights& own, int index,
                   const Activations& a) {
  const int size = own.gate.matrix.output_count;
  const Tensor gate = a.Wide(size);
  ops.Linear(a.residual, own.gate, Write::kReplace, gate);
  ops.Apply({Kind::kGeluGate}, a.layer_inputs.Columns(index * size, size), gate, gate);
  ProjectAndAdd(ops, layer, gate, own.projection, own.norm, a);
}

void RunLayers(Ops& ops, const Weights& weights, int first, int end, const Batch& batch,
               const KvCache& cache, const Activations& rows) {
  for (int index = first; index < end; ++index) {
    const Layer& layer = weights.layers[index];
    const Activations a = rows.ForLayer(layer);
    ops.RmsNorm(a.residual, layer.attention_norm, a.normed);
    ops.Linear(a.normed, layer.qkv, Write::kReplace, a.qkv);
    if (layer.recurrence) {
      Recur(ops, layer, *layer.recurrence, batch, cache.StatesOf(index), a);
    } else {
      Attend(ops, layer, batch, cache.PagesOf(index), a);
    }
    ProjectAndAdd(ops, layer, a.attended, layer.attention_output, layer.attention_output_norm, a);

    if (!layer.router) {
      MlpBlock(ops, layer, a);
    } else if (layer.shared_mlp && !layer.shared_mlp->gate) {
      NormedExpertBlock(ops, layer, *layer.router, *layer.shared_mlp, a);
    } else {
      ExpertBlock(ops, layer, *layer.router, a);
    }
    if (layer.own_input) OwnInputBlock(ops, layer, *layer.own_input, index, a);
    Scale(ops, layer.output_scale, a.residual);
  }
}

int LayerCountOf(const Weights& weights) { return static_cast<int>(weights.layers.size()); }

}  // namespace

void Forward(Ops& ops, const Weights& weights, const Batch& batch, const KvCache& cache,
             const Activations& all) {
  const Activations rows = all.FirstRows(static_cast<int>(batch.tokens.size()));
  EmbedTokens(ops, weights, batch, rows);
  RunLayers(ops, weights, 0, LayerCountOf(weights), batch, cache, rows);
}

int CachingLayerCount(const Weights& weights) {
  return static_cast<int>(std::ranges::count(
      weights.layers, -1, [](const Layer& layer) { return layer.attention.kv_source_layer; }));
}

void ForwardCachingLayers(Ops& ops, const Weights& weights, const Batch& batch,
                          const KvCache& cache, const Activations& all) {
  const Activations rows = all.FirstRows(static_cast<int>(batch.tokens.size()));
  EmbedTokens(ops, weights, batch, rows);
  RunLayers(ops, weights, 0, CachingLayerCount(weights), batch, cache, rows);
}

void ForwardSharingLayers(Ops& ops, const Weights& weights, const Batch& batch,
                          std::span<const int> earlier_rows, const KvCache& cache,
                          const Activations& all) {
  const Activations rows = all.FirstRows(static_cast<int>(batch.tokens.size()));
  ops.SelectRows(all.residual, earlier_rows, rows.branch);
  if (weights.layer_inputs) EmbedTokens(ops, weights, batch, rows);
  ops.Apply({Kind::kScale}, rows.branch, rows.branch, rows.residual);
  RunLayers(ops, weights, CachingLayerCount(weights), LayerCountOf(weights), batch, cache, rows);
}

void StorePredictionKv(Ops& ops, const Weights& weights, const Batch& batch, const KvCache& cache,
                       const Activations& all, Tensor joined) {
  const Layer& layer = weights.layers[0];
  const Activations a = all.FirstRows(joined.row_count).ForLayer(layer);
  EmbedPrediction(ops, weights, batch, joined, a);
  ops.RmsNorm(a.residual, layer.attention_norm, a.normed);
  ops.Linear(a.normed, layer.qkv, Write::kReplace, a.qkv);
  StoreKv(ops, layer, batch, cache.PagesOf(0), a);
}

void ForwardPrediction(Ops& ops, const Weights& weights, const Batch& batch, const KvCache& cache,
                       const Activations& all, Tensor joined) {
  const Activations rows = all.FirstRows(joined.row_count);
  EmbedPrediction(ops, weights, batch, joined, rows);
  RunLayers(ops, weights, 0, 1, batch, cache, rows);
}

}  // namespace lockstep::compute
