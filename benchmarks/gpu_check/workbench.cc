#include "benchmarks/gpu_check/workbench.h"

#include <numeric>

#include "common/base/hash.h"
#include "common/base/rounding.h"
#include "compute_service/engine/devices.h"

namespace lockstep::compute {

absl::StatusOr<std::unique_ptr<Workbench>> Workbench::Create(const Subject& subject) {
  const bool is_real = subject.scale == Scale::kReal;
  ASSIGN_OR_RETURN(const SyntheticModel model,
                   SyntheticModel::Create(subject.family, subject.scale, 6));
  const ModelSpec& spec = model.checkpoint().spec;
  EngineOptions options = subject.Options();
  options.max_batch_count = is_real ? 256 : 4;
  options.prefill_chunk_token_count = is_real ? 2048 : 4;
  options.kv_token_count = is_real ? 65'536 : 256;
  options.context_token_count = is_real ? 8192 : 256;
  ASSIGN_OR_RETURN(const Plan plan, PlanForThisMachine(options, model.checkpoint()));
  ASSIGN_OR_RETURN(std::unique_ptr<GpuDevice> device, CreateCudaDevice(DeviceSpecFor(plan, spec)));
  ASSIGN_OR_RETURN(Weights weights, LoadWeights(model.checkpoint(), plan.precision, *device));
  ASSIGN_OR_RETURN(KvCache cache, KvCache::Create(*device, spec.Attentions(), plan.kv));
  ASSIGN_OR_RETURN(
      const Activations activations,
      Activations::Create(*device, spec, plan.prefill_chunk_token_count, plan.max_batch_count));
  return std::unique_ptr<Workbench>(
      new Workbench(std::move(device), std::move(weights), std::move(cache), activations));
}

absl::StatusOr<std::vector<Operation>> Workbench::Prepare(PassShape shape) {
  const size_t page_count = CeilDivide(shape.position_count, kPageTokenCount);
  pages_.resize(shape.run_count * page_count);
  std::iota(pages_.begin(), pages_.end(), 0);
  // A window's pages that the pass can see are distinct, so that no two rows write to one place.
  const int window = weights_.layers[0].attention.window_token_count;
  const size_t first_seen =
      std::max(0, shape.position_count - shape.row_count - window) / kPageTokenCount;
  window_pages_.assign(pages_.size(), 0);
  for (size_t i = 0, next = 0; i < pages_.size(); ++i) {
    if (i % page_count >= first_seen) window_pages_[i] = static_cast<int>(next++);
  }
  runs_.clear();
  for (int i = 0; i < shape.run_count; ++i) {
    runs_.push_back({i * shape.row_count,
                     shape.row_count,
                     shape.position_count - shape.row_count,
                     {std::span(pages_).subspan(i * page_count, page_count)}});
    for (const Layer& layer : weights_.layers) {
      if (const int group = layer.attention.cache_group; group > 0)
        runs_.back().pages[group] = std::span(window_pages_).subspan(i * page_count, page_count);
    }
  }
  const Activations a = activations_.FirstRows(shape.run_count * shape.row_count);
  tokens_ = RandomPrompt(a.residual.row_count, a.logits.column_count, 0);
  rope_.assign(tokens_.size() * weights_.layers[0].attention.head_size, 0.7f);
  batch_ = {runs_, tokens_, rope_};
  device_->RunPass(batch_, GraphCapture::kNever,
                   [&] { Forward(device_->ops(), weights_, batch_, cache_, a); });
  RETURN_IF_ERROR(device_->Finish());
  return OperationsOf(a.ForLayer(weights_.layers[1]));
}

Operation Workbench::WholePass() {
  const Activations a = activations_.FirstRows(static_cast<int>(tokens_.size()));
  return {.name = "pass",
          .run = [this, a](auto&, auto) { Forward(device_->ops(), weights_, batch_, cache_, a); },
          .output = a.residual};
}

// In an order in which none spoils the inputs of a later product.
std::vector<Operation> Workbench::OperationsOf(const Activations& a) {
  constexpr Write kReplace = Write::kReplace;
  Ops& ops = device_->ops();
  const Layer& odd = weights_.layers[1];  // It sees all positions.
  const Tensor logits = a.logits.Rows(0, std::min(a.logits.row_count, a.normed.row_count));
  std::vector<Operation> all = {
      {"norm", [&, a](auto& layer, auto) { ops.RmsNorm(a.residual, layer.mlp_norm, a.normed); }},
      {"qkv", [&, a](auto& layer, auto) { ops.Linear(a.normed, layer.qkv, kReplace, a.qkv); },
       odd.qkv.matrix, a.qkv},
      {"rope_and_store",
       [&, a](auto&, auto pages) {
         ops.RopeAndStoreKv(batch_, odd.attention, a.q, a.k, a.v, pages);
       }},
      {"attention",
       [&, a](auto&, auto pages) {
         ops.Attend(batch_, odd.attention, odd.sinks, a.q, pages, a.attended);
       }},
      {"attention_output",
       [&, a](auto& layer, auto) {
         ops.Linear(a.attended, layer.attention_output, kReplace, a.residual);
       },
       odd.attention_output.matrix, a.residual},
      {"head",
       [&, a, logits](auto&, auto) {
         ops.Linear(a.normed.Rows(0, logits.row_count), weights_.head, kReplace, logits);
       },
       weights_.head.matrix, logits}};
  if (!odd.router) {
    all.push_back({"gate_up",
                   [&, a](auto& layer, auto) {
                     ops.GatedLinear(a.normed, layer.gate_up, layer.gate, a.gate_up);
                   },
                   odd.gate_up.matrix, a.gate});
    all.push_back(
        {"down",
         [&, a](auto& layer, auto) { ops.Linear(a.gate, layer.down, kReplace, a.residual); },
         odd.down.matrix, a.residual});
    return all;
  }
  all.push_back({"gate_up",
                 [&, a](auto& layer, auto) {
                   ops.GatedExpertLinear(a.normed, a.routes, layer.gate_up, layer.gate,
                                         a.dispatched, a.expert_gate_up);
                 },
                 odd.gate_up.matrix, a.expert_gate});
  all.push_back({"down",
                 [&, a](auto& layer, auto) {
                   ops.ExpertLinear(a.expert_gate, a.routes, layer.down, a.dispatched);
                 },
                 odd.down.matrix, a.dispatched});
  all.push_back(
      {"mix", [&, a](auto&, auto) { ops.Mix(a.dispatched, a.routes, Write::kAdd, a.residual); }});
  all.push_back({"router",
                 [&, a](auto& layer, auto) {
                   ops.Linear(a.normed, *layer.router, kReplace, a.router_logits);
                 },
                 odd.router->matrix, a.router_logits});
  all.push_back({"norm_and_route", [&, a](auto& layer, auto) {
                   ops.NormAndRoute(a.residual,
                                    {layer.mlp_norm, *layer.router, a.normed, a.router_logits},
                                    a.routes);
                 }});
  return all;
}

absl::StatusOr<double> Workbench::SecondsOf(const Operation& operation, std::string_view tuning) {
  const auto layer_count = static_cast<int>(weights_.layers.size());
  // Short operations are repeated more, so that the wait for the last counts for little.
  const bool is_short =
      batch_.tokens.size() <= 64 && operation.name != "head" && operation.name != "pass";
  const int call_count = layer_count * (is_short && layer_count > 2 ? 8 : 1);
  RETURN_IF_ERROR(device_->Tune(tuning));
  device_->RunPass(batch_, GraphCapture::kNever, [] {});
  ASSIGN_OR_RETURN(const double seconds, device_->TimeAsGraph([&] {
    for (int i = 0; i < call_count; ++i) {
      operation.run(weights_.layers[i % layer_count], cache_.PagesOf(i * 2 % layer_count + 1));
    }
  }));
  return seconds / call_count;
}

absl::StatusOr<std::string> Workbench::HashOf(const Operation& product) {
  const Tensor& output = product.output;
  const int step = output.row_count / 16 + 1;
  std::vector<float> values(output.column_count);
  for (int row = output.row_count - 1; row >= 0; row -= step)
    device_->Upload(values, output.row(row));
  product.run(weights_.layers[0], {});
  FastHasher hasher;
  for (int row = output.row_count - 1; row >= 0; row -= step) {
    RETURN_IF_ERROR(device_->Download(output.row(row), values));
    hasher.Add({reinterpret_cast<const char*>(values.data()), sizeof(float) * values.size()});
  }
  return hasher.Hex();
}

}  // namespace lockstep::compute
