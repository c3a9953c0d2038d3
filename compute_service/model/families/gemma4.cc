// Gemma 4. Its full layers have wider heads than its window layers, and may use their keys as
// values. E2B and E4B give each layer an embedding of its own, and their last layers read the keys
// and values of earlier ones. 26B-A4B runs experts beside each MLP.

#include <algorithm>
#include <utility>

#include "absl/strings/numbers.h"
#include "compute_service/model/families/gemma.h"

namespace lockstep::compute {
namespace {

constexpr std::string_view kGemma4Defaults = R"({
  "num_key_value_heads": 4, "tie_word_embeddings": true, "sliding_window": 512, "global_head_dim": 512,
  "rope_parameters": {"full_attention": {"rope_type": "proportional", "partial_rotary_factor": 0.25}}})";

// The published files describe the full layers with two keys. transformers saves each layer's
// differences instead, under its index, which may have leading zeros.
void ReadGemma4Heads(ConfigReader& config, int index, LayerSpec& layer) {
  const bool is_full = layer.window_token_count == 0;
  layer.values_are_keys = is_full && config.Flag("attention_k_eq_v");
  if (is_full && !config.Contains("per_layer_config")) {
    ReadHeads(config, layer.values_are_keys ? "num_global_key_value_heads" : "num_key_value_heads",
              "global_head_dim", layer);
  }
  for (const json::key_value_pair& member : MembersOf(config["per_layer_config"])) {
    if (int number = 0; !absl::SimpleAtoi(std::string(member.key()), &number) || number != index)
      continue;
    ConfigReader own = config.Within("per_layer_config").Within(member.key());
    ReadHeads(own, "num_key_value_heads", "head_dim", layer);
    layer.mlp_size = own.Count("intermediate_size", kMaxTensorWidth, layer.mlp_size);
  }
}

// Each of the last layers reads the cache of the last earlier layer that has the same window.
void ShareKeysAndValues(ConfigReader& config, ModelSpec& spec) {
  const int first =
      spec.layer_count() - config.Count("num_kv_shared_layers", spec.layer_count(), 0, 0);
  for (LayerSpec& layer : std::span(spec.layers).subspan(first)) {
    for (int index = 0; index < first; ++index) {
      const LayerSpec& source = spec.layers[index];
      if (source.window_token_count != layer.window_token_count) continue;
      const bool fits =
          source.head_size == layer.head_size && source.kv_head_count == layer.kv_head_count;
      layer.kv_source_layer = fits ? index : -1;
    }
    if (layer.kv_source_layer < 0) {
      config.Refuse("num_kv_shared_layers",
                    "small enough that each kind of layer has one with keys of its own");
    }
    if (config.Flag("use_double_wide_mlp")) layer.mlp_size *= 2;
  }
}

ModelSpec ReadGemma4Settings(ConfigReader& config) {
  ModelSpec spec = ReadGemmaSettings(config);
  spec.layers.back().window_token_count = 0;
  for (int index = 0; index < spec.layer_count(); ++index) {
    LayerSpec& layer = spec.layers[index];
    layer.score_scale = 1;
    layer.value_norm = true;
    ReadGemma4Heads(config, index, layer);
    ReadGemmaRope(config, spec.context_token_count, layer);
  }
  ShareKeysAndValues(config, spec);
  const int usual_size = config["model_type"] == "gemma4_unified_text" ? 0 : 256;
  spec.layer_input_size =
      config.Count("hidden_size_per_layer_input", kMaxTensorWidth / spec.layer_count(),
                   config.Contains("hidden_size_per_layer_input") ? 0 : usual_size, 0);
  spec.layer_input_token_count =
      config.Count("vocab_size_per_layer_input", kMaxTensorWidth, 262144, 0);
  if (spec.layer_input_size > 0 && spec.layer_input_token_count < spec.token_count) {
    config.Refuse("vocab_size_per_layer_input", "at least vocab_size");
  }
  if (!config.Flag("enable_moe_block")) return spec;
  spec.routing.expert_count = config.Count("num_experts", kMaxExpertCount);
  spec.routing.chosen_count = config.Count("top_k_experts", spec.routing.expert_count);
  for (LayerSpec& layer : spec.layers) {
    layer.has_experts = true;
    layer.shared_mlp = SharedMlp::kNormed;
    layer.shared_mlp_size =
        std::exchange(layer.mlp_size, config.Count("moe_intermediate_size", kMaxTensorWidth));
  }
  return spec;
}

void TakeGemma4Experts(const LayerReader& layer) {
  layer.TakeExperts("", "router.proj");
  layer.stored.expert_scales =
      layer.Take("router.per_expert_scale", {layer.model.routing.expert_count});
  StoredSharedMlp& shared = layer.TakeSharedMlp("mlp.");
  shared.output_norm = layer.TakeNorm("post_feedforward_layernorm_1");
  shared.router_scales = layer.Take("router.scale", {layer.model.hidden_size});
  shared.expert_input_norm = layer.TakeNorm("pre_feedforward_layernorm_2");
  shared.expert_output_norm = layer.TakeNorm("post_feedforward_layernorm_2");
}

void TakeGemma4Layer(const LayerReader& layer) {
  TakeGemmaAttentionAndNorms(layer);
  layer.spec.has_experts ? TakeGemma4Experts(layer) : layer.TakeMlp("mlp.");
  if (layer.Has("layer_scalar")) layer.stored.output_scale = layer.Take("layer_scalar", {1});
  const int width = layer.model.hidden_size;
  if (const int size = layer.model.layer_input_size; size > 0) {
    layer.stored.own_input = {layer.TakeLinear({{"per_layer_input_gate", size}}, width),
                              layer.TakeLinear({{"per_layer_projection", width}}, size),
                              layer.TakeNorm("post_per_layer_input_norm")};
  }
}

void ReadGemma4Tensors(TensorReader& reader, Checkpoint& checkpoint) {
  ReadDecoderTensors(reader, checkpoint, TakeGemma4Layer);
  const ModelSpec& spec = checkpoint.spec;
  if (spec.layer_input_size == 0) return;
  const int size = spec.layer_input_size * spec.layer_count();
  checkpoint.layer_inputs = {
      reader.TakeTable("model.embed_tokens_per_layer.weight", {spec.layer_input_token_count, size}),
      reader.TakeLinear({{"model.per_layer_model_projection", size}}, spec.hidden_size,
                        /*biased=*/false),
      reader.Take("model.per_layer_projection_norm.weight", {spec.layer_input_size})};
}

// The files stop a full layer's last pairs by dividing their frequencies by 1e30.
json::object FullRopeOf(GgufSettings& gguf) {
  const json::array divisors = gguf.TakeNumbers("rope_freqs.weight");
  const auto turning_count = static_cast<double>(std::ranges::count(divisors, 1.0));
  const double share = std::min(1.0, (turning_count + 0.25) / std::max<double>(1, divisors.size()));
  return {{"rope_type", "proportional"}, {"partial_rotary_factor", divisors.empty() ? 1 : share}};
}

void CompleteGemma4Config(GgufSettings& gguf, json::object& config) {
  CompleteGemmaConfig(gguf, config);
  gguf.Ignore(
      {"attention.value_length", "rope.dimension_count"});  // They are those of the full layers.
  config["rope_parameters"] = json::object{{"full_attention", FullRopeOf(gguf)}};
  config["num_kv_shared_layers"] = gguf["attention.shared_kv_layers"];
  config["hidden_size_per_layer_input"] = gguf["embedding_length_per_layer_input"];
  config["vocab_size_per_layer_input"] = gguf.RowCountOf("per_layer_token_embd.weight");
  config["enable_moe_block"] = gguf.HasTensor("blk.0.ffn_gate_inp.weight");
  config["top_k_experts"] = gguf["expert_used_count"];
  config["intermediate_size"] = gguf.OfLayer("feed_forward_length", 0);
  config["num_key_value_heads"] = gguf.OfLayer("attention.head_count_kv", 0);
  const json::value types = config["layer_types"];
  json::object layers;
  for (int index = 0; index < std::ssize(ItemsOf(types)); ++index) {
    const bool is_full = ItemsOf(types)[index] == "full_attention";
    layers[std::to_string(index)] = {
        {"head_dim", gguf[is_full ? "attention.key_length" : "attention.key_length_swa"]},
        {"num_key_value_heads", gguf.OfLayer("attention.head_count_kv", index)},
        {"intermediate_size", gguf.OfLayer("feed_forward_length", index)}};
    const auto has = [&](std::string_view part) {
      return gguf.HasTensor(fmt::format("blk.{}.attn_{}.weight", index, part));
    };
    if (is_full && has("k") && !has("v")) config["attention_k_eq_v"] = true;
  }
  config["per_layer_config"] = std::move(layers);
}

}  // namespace

std::vector<ModelFamily> Gemma4Families() {
  GgufDialect gguf = GemmaDialect("gemma4", CompleteGemma4Config);
  gguf.tensor_names.insert({{"model.embed_tokens_per_layer", "per_layer_token_embd"},
                            {"model.per_layer_model_projection", "per_layer_model_proj"},
                            {"model.per_layer_projection_norm", "per_layer_proj_norm"},
                            {"per_layer_input_gate", "inp_gate"},
                            {"per_layer_projection", "proj"},
                            {"post_per_layer_input_norm", "post_norm"},
                            {"layer_scalar", "layer_output_scale.weight"},
                            {"post_feedforward_layernorm_1", "post_ffw_norm_1"},
                            {"pre_feedforward_layernorm_2", "pre_ffw_norm_2"},
                            {"post_feedforward_layernorm_2", "post_ffw_norm_2"},
                            {"router.scale", "ffn_gate_inp.scale"},
                            {"router.per_expert_scale", "ffn_down_exps.scale"}});
  return {{.model_type = "gemma4_text",
           .architecture = "Gemma4ForCausalLM",
           .multimodal_type = "gemma4",
           .defaults = kGemma4Defaults,
           .read_settings = ReadGemma4Settings,
           .read_tensors = ReadGemma4Tensors,
           .gguf = gguf},
          {.model_type = "gemma4_unified_text",
           .architecture = "Gemma4UnifiedForCausalLM",
           .multimodal_type = "gemma4_unified",
           .defaults = kGemma4Defaults,
           .read_settings = ReadGemma4Settings,
           .read_tensors = ReadGemma4Tensors}};
}

}  // namespace lockstep::compute
