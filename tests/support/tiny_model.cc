#include "tests/support/tiny_model.h"

#include <bit>
#include <numeric>

#include "tests/support/random.h"

namespace lockstep {
namespace {

size_t ElementCount(const std::vector<int64_t>& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

TinyModel::Tensor RandomBf16(const std::vector<int64_t>& shape, float bound, Random& random) {
  TinyModel::Tensor tensor = {.type = "BF16", .shape = shape};
  for (const float value : random.Floats(ElementCount(shape), bound)) {
    const auto bits = std::bit_cast<uint32_t>(value);
    tensor.bytes += {static_cast<char>(bits >> 16), static_cast<char>(bits >> 24)};
  }
  return tensor;
}

TinyModel::Tensor RandomBytes(const std::vector<int64_t>& shape, int low, int high,
                              Random& random) {
  TinyModel::Tensor tensor = {.type = "U8", .shape = shape};
  tensor.bytes.resize(ElementCount(shape));
  for (char& byte : tensor.bytes) byte = static_cast<char>(random.Between(low, high));
  return tensor;
}

}  // namespace

TinyModel::TinyModel()
    : config(ParseJson(R"({
        "model_type": "qwen3", "vocab_size": 263, "max_position_embeddings": 512,
        "hidden_size": 44, "intermediate_size": 270, "num_hidden_layers": 2,
        "num_attention_heads": 6, "num_key_value_heads": 2, "head_dim": 18, "attention_bias": true,
        "use_sliding_window": true, "sliding_window": 128, "max_window_layers": 1,
        "rope_scaling": {"rope_type": "yarn", "factor": 4, "original_max_position_embeddings": 128}
      })")
                 ->as_object()) {
  Random random(1);
  const auto add = [&](const std::string& name, const std::vector<int64_t>& shape, float bound) {
    tensors[name] = RandomBf16(shape, bound, random);
  };
  add("model.embed_tokens.weight", {kTokenCount, 44}, 1);
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    add(layer + "input_layernorm.weight", {44}, 2);
    add(layer + "post_attention_layernorm.weight", {44}, 2);
    add(layer + "self_attn.q_norm.weight", {18}, 2);
    add(layer + "self_attn.k_norm.weight", {18}, 2);
    for (const auto& [name, rows, columns] :
         {std::tuple("q", 108, 44), {"k", 36, 44}, {"v", 36, 44}, {"o", 44, 108}}) {
      add(layer + "self_attn." + name + "_proj.weight", {rows, columns}, 0.3f);
      add(layer + "self_attn." + name + "_proj.bias", {rows}, 0.1f);
    }
    add(layer + "mlp.gate_proj.weight", {270, 44}, 0.3f);
    add(layer + "mlp.up_proj.weight", {270, 44}, 0.3f);
    add(layer + "mlp.down_proj.weight", {44, 270}, 0.1f);
  }
  add("model.norm.weight", {44}, 2);
  add("lm_head.weight", {kTokenCount, 44}, 0.5f);
}

TinyModel TinyModel::GptOss() {
  TinyModel model;
  model.config = ParseJson(R"({
      "model_type": "gpt_oss", "vocab_size": 263, "max_position_embeddings": 512,
      "hidden_size": 64, "intermediate_size": 32, "num_hidden_layers": 2, "sliding_window": 40,
      "num_attention_heads": 4, "num_key_value_heads": 2, "head_dim": 18,
      "num_local_experts": 5, "num_experts_per_tok": 3,
      "quantization_config": {"quant_method": "mxfp4"},
      "rope_scaling": {"rope_type": "yarn", "factor": 4, "truncate": false,
                       "original_max_position_embeddings": 128}
    })")
                     ->as_object();
  model.tensors.clear();
  Random random(2);
  const auto add = [&](const std::string& name, const std::vector<int64_t>& shape, float bound) {
    model.tensors[name] = RandomBf16(shape, bound, random);
  };
  add("model.embed_tokens.weight", {kTokenCount, 64}, 1);
  for (const std::string layer : {"model.layers.0.", "model.layers.1."}) {
    add(layer + "input_layernorm.weight", {64}, 2);
    add(layer + "post_attention_layernorm.weight", {64}, 2);
    add(layer + "self_attn.sinks", {4}, 3);
    for (const auto& [name, rows, columns] : {std::tuple("self_attn.q_proj", 72, 64),
                                              {"self_attn.k_proj", 36, 64},
                                              {"self_attn.v_proj", 36, 64},
                                              {"self_attn.o_proj", 64, 72},
                                              {"mlp.router", 5, 64}}) {
      add(layer + name + ".weight", {rows, columns}, 0.3f);
      add(layer + name + ".bias", {rows}, 0.1f);
    }
    for (const auto& [name, block_count] : {std::pair("gate_up", 2), {"down", 1}}) {
      const std::string experts = layer + "mlp.experts." + name + "_proj_";
      model.tensors[experts + "blocks"] = RandomBytes({5, 64, block_count, 16}, 0, 255, random);
      model.tensors[experts + "scales"] = RandomBytes({5, 64, block_count}, 121, 124, random);
      add(experts + "bias", {5, 64}, 0.1f);
    }
  }
  add("model.norm.weight", {64}, 2);
  add("lm_head.weight", {kTokenCount, 64}, 0.3f);
  return model;
}

TinyModel TinyModel::Qwen35() {
  TinyModel model;
  model.config = ParseJson(R"({
      "model_type": "qwen3_5_moe_text", "vocab_size": 263, "max_position_embeddings": 512,
      "hidden_size": 64, "num_hidden_layers": 3, "num_attention_heads": 4, "num_key_value_heads": 2,
      "head_dim": 24, "layer_types": ["linear_attention", "full_attention", "linear_attention"],
      "linear_num_key_heads": 2, "linear_num_value_heads": 4, "linear_key_head_dim": 12,
      "linear_value_head_dim": 20, "num_experts": 3, "num_experts_per_tok": 2,
      "moe_intermediate_size": 32, "shared_expert_intermediate_size": 40
    })")
                     ->as_object();
  model.tensors.clear();
  Random random(3);
  const auto add = [&](const std::string& name, const std::vector<int64_t>& shape, float bound) {
    model.tensors[name] = RandomBf16(shape, bound, random);
  };
  const auto add_mlp = [&](const std::string& prefix, int size) {
    add(prefix + "gate_proj.weight", {size, 64}, 0.3f);
    add(prefix + "up_proj.weight", {size, 64}, 0.3f);
    add(prefix + "down_proj.weight", {64, size}, 0.1f);
  };
  add("model.embed_tokens.weight", {kTokenCount, 64}, 1);
  for (const std::string layer : {"model.layers.0.", "model.layers.1.", "model.layers.2."}) {
    add(layer + "input_layernorm.weight", {64}, 0.5f);
    add(layer + "post_attention_layernorm.weight", {64}, 0.5f);
    add(layer + "mlp.gate.weight", {3, 64}, 0.3f);
    add(layer + "mlp.shared_expert_gate.weight", {1, 64}, 0.3f);
    add_mlp(layer + "mlp.shared_expert.", 40);
    for (const char* expert : {"0.", "1.", "2."}) add_mlp(layer + "mlp.experts." + expert, 32);
  }
  for (const std::string delta : {"model.layers.0.linear_attn.", "model.layers.2.linear_attn."}) {
    for (const auto& [name, rows, columns] : {std::tuple("in_proj_qkv", 128, 64),
                                              {"in_proj_z", 80, 64},
                                              {"in_proj_a", 4, 64},
                                              {"in_proj_b", 4, 64},
                                              {"out_proj", 64, 80}}) {
      add(delta + name + ".weight", {rows, columns}, 0.3f);
    }
    add(delta + "conv1d.weight", {128, 1, 4}, 0.5f);
    add(delta + "A_log", {4}, 4);
    add(delta + "dt_bias", {4}, 4);
    add(delta + "norm.weight", {20}, 2);
  }
  const std::string attention = "model.layers.1.self_attn.";
  for (const auto& [name, rows, columns] :
       {std::tuple("q", 192, 64), {"k", 48, 64}, {"v", 48, 64}, {"o", 64, 96}}) {
    add(attention + name + "_proj.weight", {rows, columns}, 0.3f);
  }
  add(attention + "q_norm.weight", {24}, 0.5f);
  add(attention + "k_norm.weight", {24}, 0.5f);
  add("model.norm.weight", {64}, 0.5f);
  add("lm_head.weight", {kTokenCount, 64}, 0.3f);
  return model;
}

TinyModel TinyModel::Gemma4() {
  TinyModel model;
  model.config = ParseJson(R"({
      "model_type": "gemma4_text", "vocab_size": 263, "max_position_embeddings": 512,
      "hidden_size": 64, "intermediate_size": 40, "num_hidden_layers": 4, "sliding_window": 40,
      "num_attention_heads": 2, "num_key_value_heads": 1, "head_dim": 24, "global_head_dim": 512,
      "layer_types": ["sliding_attention", "full_attention", "sliding_attention", "full_attention"],
      "num_kv_shared_layers": 2, "hidden_size_per_layer_input": 12, "vocab_size_per_layer_input": 263,
      "final_logit_softcapping": 4, "tie_word_embeddings": false
    })")
                     ->as_object();
  model.tensors.clear();
  Random random(4);
  const auto add = [&](const std::string& name, const std::vector<int64_t>& shape, float bound) {
    model.tensors[name] = RandomBf16(shape, bound, random);
  };
  add("model.embed_tokens.weight", {kTokenCount, 64}, 0.2f);
  add("model.embed_tokens_per_layer.weight", {kTokenCount, 48}, 0.3f);
  add("model.per_layer_model_projection.weight", {48, 64}, 0.3f);
  add("model.per_layer_projection_norm.weight", {12}, 2);
  for (int index = 0; index < 4; ++index) {
    const std::string layer = "model.layers." + std::to_string(index) + ".";
    const int head_size = index % 2 == 0 ? 24 : 512;
    for (const char* norm :
         {"input_layernorm", "post_attention_layernorm", "pre_feedforward_layernorm",
          "post_feedforward_layernorm", "post_per_layer_input_norm"}) {
      add(layer + norm + ".weight", {64}, 2);
    }
    for (const auto& [name, rows, columns] : {std::tuple("self_attn.q_proj", 2 * head_size, 64),
                                              {"self_attn.o_proj", 64, 2 * head_size},
                                              {"mlp.gate_proj", 40, 64},
                                              {"mlp.up_proj", 40, 64},
                                              {"mlp.down_proj", 64, 40},
                                              {"per_layer_input_gate", 12, 64},
                                              {"per_layer_projection", 64, 12}}) {
      add(layer + name + ".weight", {rows, columns}, 0.3f);
    }
    add(layer + "layer_scalar", {1}, 2);
    add(layer + "self_attn.q_norm.weight", {head_size}, 0.5f);
    if (index >= 2) continue;
    add(layer + "self_attn.k_norm.weight", {head_size}, 0.5f);
    add(layer + "self_attn.k_proj.weight", {head_size, 64}, 0.3f);
    add(layer + "self_attn.v_proj.weight", {head_size, 64}, 0.3f);
  }
  add("model.norm.weight", {64}, 2);
  add("lm_head.weight", {kTokenCount, 64}, 0.3f);
  return model;
}

TinyModel TinyModel::WithPredictionHead() const {
  TinyModel model = *this;
  Random random(5);
  constexpr std::string_view kLayer = "model.layers.1.";
  for (const auto& [name, tensor] : tensors) {
    if (!name.starts_with(kLayer)) continue;
    model.tensors["mtp.layers.0." + name.substr(kLayer.size())] =
        RandomBf16(tensor.shape, 0.3f, random);
  }
  for (const std::string norm : {"norm", "pre_fc_norm_embedding", "pre_fc_norm_hidden"})
    model.tensors["mtp." + norm + ".weight"] = RandomBf16({64}, 0.5f, random);
  model.tensors["mtp.fc.weight"] = RandomBf16({64, 128}, 0.3f, random);
  return model;
}

void TinyModel::WriteTo(const TemporaryFolder& folder) const {
  folder.Write("config.json", WriteJson(config));
  folder.Write("model.safetensors", SafetensorsBytes(tensors));
}

std::string SafetensorsBytes(const std::map<std::string, TinyModel::Tensor>& tensors) {
  json::object entries;
  std::string data;
  for (const auto& [name, tensor] : tensors) {
    entries[name] = {{"dtype", tensor.type},
                     {"shape", json::array(tensor.shape.begin(), tensor.shape.end())},
                     {"data_offsets", json::array{data.size(), data.size() + tensor.bytes.size()}}};
    data += tensor.bytes;
  }
  std::string header = WriteJson(entries);
  header.resize(header.size() | 1, ' ');  // Leaves every tensor unaligned.
  const uint64_t size_bytes = header.size();
  return std::string(reinterpret_cast<const char*>(&size_bytes), sizeof size_bytes) + header + data;
}

}  // namespace lockstep
