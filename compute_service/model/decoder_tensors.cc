#include "compute_service/model/decoder_tensors.h"

#include <fmt/format.h>

namespace lockstep::compute {
namespace {

// GGUF stores the experts of every family alike. Newer files join the gate and up projections.
void ReadGgufExperts(const ModelSpec& spec, const LayerSpec& layer, const std::string& prefix,
                     TensorReader& reader, StoredLayer& stored) {
  const int count = spec.routing.expert_count;
  const bool biased = reader.Has(prefix + "router.bias");
  stored.router = reader.TakeLinear({{prefix + "router", count}}, spec.hidden_size, biased);
  stored.gate_up =
      reader.Has(prefix + "gate_up_exps.weight")
          ? reader.TakeExpertStacks({prefix + "gate_up_exps"},
                                    {2 * layer.mlp_size, spec.hidden_size, count}, biased)
          : reader.TakeExpertStacks({prefix + "gate_exps", prefix + "up_exps"},
                                    {layer.mlp_size, spec.hidden_size, count}, biased);
  stored.down = reader.TakeExpertStacks({prefix + "down_exps"},
                                        {spec.hidden_size, layer.mlp_size, count}, biased);
}

std::pair<StoredLinear, StoredLinear> TakeGateUpAndDown(const LayerReader& layer,
                                                        std::string_view module,
                                                        const MlpNames& names, int size) {
  const auto name = [&](std::string_view part) { return fmt::format("{}{}", module, part); };
  const int width = layer.model.hidden_size;
  const bool biased = layer.spec.mlp_bias;
  StoredLinear gate_up =
      names.up.empty()
          ? layer.TakeLinear({{name(names.gate), 2 * size}}, width, biased)
          : layer.TakeLinear({{name(names.gate), size}, {name(names.up), size}}, width, biased);
  return {std::move(gate_up), layer.TakeLinear({{name(names.down), width}}, size, biased)};
}

}  // namespace

StoredLinear LayerReader::TakeLinear(std::vector<TensorReader::Projection> projections,
                                     int input_count, bool biased) const {
  for (TensorReader::Projection& projection : projections) projection.name.insert(0, prefix);
  return tensors.TakeLinear(projections, input_count, biased);
}

void LayerReader::TakeAttention(const AttentionNames& names) const {
  const auto name = [](std::string_view part) { return fmt::format("self_attn.{}", part); };
  const bool has_keys = spec.kv_source_layer < 0;
  std::vector<TensorReader::Projection> projections = {{name("q_proj"), spec.query_size()}};
  if (spec.output_gate) {
    projections = {{name("q_proj"), 2 * spec.query_size(), {spec.head_size, spec.head_size}}};
  }
  if (has_keys) projections.push_back({name("k_proj"), spec.kv_size()});
  if (has_keys && !spec.values_are_keys) projections.push_back({name("v_proj"), spec.kv_size()});
  if (projections.size() == 3 && !spec.output_gate && Has(name("qkv_proj.weight"))) {
    projections = {{name("qkv_proj"), spec.query_size() + 2 * spec.kv_size()}};
  }
  stored.qkv = TakeLinear(projections, model.hidden_size, spec.qkv_bias);
  stored.attention_output = TakeLinear({{name(names.output), model.hidden_size}}, spec.query_size(),
                                       spec.attention_output_bias);
  if (spec.sinks) stored.sinks = Take(name("sinks"), {spec.query_head_count});
  if (spec.head_norms) {
    stored.query_norm = Take(name(names.query_norm) + ".weight", {spec.head_size});
    if (has_keys) stored.key_norm = Take(name(names.key_norm) + ".weight", {spec.head_size});
  }
  if (has_keys) return;
  for (const char* unused : {"k_proj", "v_proj", "k_norm"}) tensors.Drop(prefix + name(unused));
}

void LayerReader::TakeLlamaNorms() const {
  stored.attention_norm = TakeNorm("input_layernorm");
  stored.mlp_norm = TakeNorm("post_attention_layernorm");
}

void LayerReader::TakeMlp(std::string_view module, const MlpNames& names) const {
  std::tie(stored.gate_up, stored.down) = TakeGateUpAndDown(*this, module, names, spec.mlp_size);
}

StoredSharedMlp& LayerReader::TakeSharedMlp(std::string_view module) const {
  auto [gate_up, down] = TakeGateUpAndDown(*this, module, {}, spec.shared_mlp_size);
  return stored.shared_mlp.emplace(StoredSharedMlp{std::move(gate_up), std::move(down)});
}

void LayerReader::TakeExperts(std::string_view module, std::string_view router,
                              const MlpNames& names) const {
  if (tensors.is_gguf()) return ReadGgufExperts(model, spec, prefix + "mlp.", tensors, stored);
  const int count = model.routing.expert_count;
  const int width = model.hidden_size;
  const std::string experts = fmt::format("{}{}experts.", prefix, module);
  stored.router = TakeLinear({{std::string(router), count}}, width);
  stored.gate_up = {.expert_count = count};
  stored.down = {.expert_count = count};
  if (const std::string stacked = experts + "gate_up_proj"; tensors.Has(stacked)) {
    tensors.TakeInto(stored.gate_up, stacked, {2 * spec.mlp_size, width, count});
    tensors.TakeInto(stored.down, experts + "down_proj", {width, spec.mlp_size, count});
    return;
  }
  for (int expert = 0; expert < count && tensors.ok(); ++expert) {
    const auto name = [&](std::string_view part) {
      return fmt::format("{}{}.{}.weight", experts, expert, part);
    };
    tensors.TakeInto(stored.gate_up, name(names.gate), {spec.mlp_size, width});
    tensors.TakeInto(stored.gate_up, name(names.up), {spec.mlp_size, width});
    tensors.TakeInto(stored.down, name(names.down), {width, spec.mlp_size});
  }
}

void TakeLlamaLayer(const LayerReader& layer) {
  layer.TakeLlamaNorms();
  layer.TakeAttention();
  layer.spec.has_experts ? layer.TakeExperts("mlp.", "mlp.gate") : layer.TakeMlp("mlp.");
}

void ReadDecoderTensors(TensorReader& reader, Checkpoint& checkpoint,
                        void (*take_layer)(const LayerReader& layer),
                        const std::string& final_norm) {
  const ModelSpec& spec = checkpoint.spec;
  const MatrixShape table = {spec.token_count, spec.hidden_size};
  // Of two tied tables, some writers save the head alone.
  const bool has_head_alone =
      spec.tied_head && !reader.Has("model.embed_tokens.weight") && reader.Has("lm_head.weight");
  checkpoint.embedding =
      reader.TakeTable(has_head_alone ? "lm_head.weight" : "model.embed_tokens.weight", table);
  for (int index = 0; index < spec.layer_count(); ++index) {
    take_layer({spec, spec.layers[index], fmt::format("model.layers.{}.", index), reader,
                checkpoint.layers.emplace_back()});
  }
  checkpoint.final_norm = reader.Take(final_norm + ".weight", {spec.hidden_size});
  // As in transformers, a head that was saved is used even if the configuration ties it.
  if (!spec.tied_head || reader.Has("lm_head.weight")) {
    checkpoint.head = reader.TakeTable("lm_head.weight", table);
  }
}

absl::StatusOr<StoredPredictionHead> ReadPredictionHead(
    StoredTensors tensors, const ModelSpec& model, void (*take_layer)(const LayerReader& layer)) {
  StoredPredictionHead head = {.spec = model};
  head.spec.layers.clear();
  for (const LayerSpec& layer : model.layers) {
    if (!layer.recurrence && layer.window_token_count == 0) head.spec.layers = {layer};
  }
  if (head.spec.layers.empty())
    return InvalidArgument("the model has no layer with full attention");
  TensorReader reader(std::move(tensors));
  const int width = model.hidden_size;
  head.embedding_norm = reader.Take("mtp.pre_fc_norm_embedding.weight", {width});
  head.hidden_norm = reader.Take("mtp.pre_fc_norm_hidden.weight", {width});
  head.projection = reader.TakeLinear({{"mtp.fc", width}}, 2 * width, /*biased=*/false);
  take_layer({head.spec, head.spec.layers[0], "mtp.layers.0.", reader, head.layer});
  head.final_norm = reader.Take("mtp.norm.weight", {width});
  // Some files repeat the model's own tables here.
  for (const char* table : {"mtp.embed_tokens", "mtp.shared_head_head"}) reader.Drop(table);
  ASSIGN_OR_RETURN(head.totals, reader.Finish());
  return head;
}

}  // namespace lockstep::compute
