#include "compute_service/model/forward.h"

namespace lockstep::compute {
namespace {

void AttentionBlock(Ops& ops, const Layer& layer, const Batch& batch, KvPages pages,
                    const Activations& a) {
  ops.RmsNorm(a.residual, layer.attention_norm, a.normed);
  ops.Linear(a.normed, layer.qkv, Write::kReplace, a.qkv);
  if (layer.query_norm) ops.RmsNorm(a.q, *layer.query_norm, a.q);
  if (layer.key_norm) ops.RmsNorm(a.k, *layer.key_norm, a.k);
  ops.RopeAndStoreKv(batch, layer.attention, a.q, a.k, a.v, pages);
  ops.Attend(batch, layer.attention, layer.sinks, a.q, pages, a.attended);
  ops.Linear(a.attended, layer.attention_output, Write::kAdd, a.residual);
}

void MlpBlock(Ops& ops, const Layer& layer, const Activations& a) {
  ops.RmsNorm(a.residual, layer.mlp_norm, a.normed);
  ops.GatedLinear(a.normed, layer.gate_up, layer.gate, a.gate_up);
  ops.Linear(a.gate, layer.down, Write::kAdd, a.residual);
}

void ExpertBlock(Ops& ops, const Layer& layer, const Activations& a) {
  ops.NormAndRoute(a.residual, {layer.mlp_norm, *layer.router, a.normed, a.router_logits},
                   a.routes);
  ops.GatedExpertLinear(a.normed, a.routes, layer.gate_up, layer.gate, a.dispatched,
                        a.expert_gate_up);
  ops.ExpertLinear(a.expert_gate, a.routes, layer.down, a.dispatched);
  ops.Mix(a.dispatched, a.routes, a.residual);
}

}  // namespace

void Forward(Ops& ops, const Weights& weights, const Batch& batch, const KvCache& cache,
             const Activations& all) {
  const Activations rows = all.FirstRows(static_cast<int>(batch.tokens.size()));
  ops.Embed(batch, weights.embedding, rows.residual);
  for (int index = 0; index < std::ssize(weights.layers); ++index) {
    const Layer& layer = weights.layers[index];
    const Activations a = rows.ForLayer(layer.attention, layer.mlp_size);
    AttentionBlock(ops, layer, batch, cache.PagesOf(index), a);
    (layer.router ? ExpertBlock : MlpBlock)(ops, layer, a);
  }
}

}  // namespace lockstep::compute
