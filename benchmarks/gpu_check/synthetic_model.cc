#include "benchmarks/gpu_check/synthetic_model.h"

#include <deque>
#include <numeric>
#include <random>

#include "compute_service/backend/self_test/random_blocks.h"

namespace lockstep::compute {
namespace {

// A layer adds little to the embedding, so that tokens stay apart and spread over the experts.
enum class Values { kEmbedding, kWeights, kOutputWeights, kCodes, kUpScales, kDownScales };

std::string RandomBytes(Values values, size_t size_bytes) {
  std::mt19937_64 random(static_cast<int>(values));
  // Of each 16 bits: those that are random, and those that are set.
  constexpr auto kBits = std::to_array<std::pair<uint64_t, uint64_t>>({{0x81FF, 0x3E00},
                                                                       {0x80FF, 0x3C00},
                                                                       {0x80FF, 0x3A00},
                                                                       {0xFFFF, 0},
                                                                       {0x0101, 0x7878},
                                                                       {0x0101, 0x7474}});
  const auto [free, set] = kBits[static_cast<int>(values)];
  constexpr uint64_t kEach = 0x0001000100010001;
  std::string bytes(size_bytes / 8 * 8 + 8, '\0');
  for (size_t i = 0; i < bytes.size(); i += 8) {
    const uint64_t word = (random() & free * kEach) | set * kEach;
    std::memcpy(&bytes[i], &word, sizeof word);
  }
  return bytes;
}

class Tensors {
 public:
  void Add(const std::string& name, std::vector<int64_t> shape, Values values = Values::kWeights) {
    constexpr size_t kSlackBytes = 1 << 20;
    // They serve every model, and outlive them.
    static std::map<Values, std::deque<std::string>> arrays;
    const NumberType type = values >= Values::kCodes ? NumberType::kMxfp4 : NumberType::kBf16;
    const size_t size_bytes = SizeBytes(type) * std::accumulate(shape.begin(), shape.end(),
                                                                int64_t{1}, std::multiplies<>());
    std::deque<std::string>& own = arrays[values];
    if (own.empty() || own.back().size() < size_bytes + kSlackBytes) {
      own.push_back(RandomBytes(values, size_bytes + kSlackBytes));
    }
    const size_t offset = all.by_name.size() * 1234 % kSlackBytes;
    all.by_name[name] = {name, type, std::move(shape),
                         std::string_view(own.back()).substr(offset, size_bytes)};
    all.by_name[name].type_name = type == NumberType::kMxfp4 ? "U8" : "BF16";
  }

  void AddLinear(const std::string& name, int output_count, int input_count, bool has_bias,
                 Values values = Values::kWeights) {
    Add(name + ".weight", {output_count, input_count}, values);
    if (has_bias) Add(name + ".bias", {output_count}, values);
  }

  void AddExperts(const std::string& name, const MatrixShape& shape, Values scales) {
    Add(name + "_blocks", shape.OfBlocks(), Values::kCodes);
    Add(name + "_scales", shape.OfScales(), scales);
    Add(name + "_bias", {*shape.expert_count, shape.output_count});
  }

  void AddLayer(const ModelSpec& spec, const LayerSpec& shape, const std::string& layer) {
    using enum Values;
    const int width = spec.hidden_size;
    Add(layer + "input_layernorm.weight", {width}, kEmbedding);
    Add(layer + "post_attention_layernorm.weight", {width}, kEmbedding);
    AddLinear(layer + "self_attn.q_proj", shape.query_size(), width, shape.qkv_bias);
    AddLinear(layer + "self_attn.k_proj", shape.kv_size(), width, shape.qkv_bias);
    AddLinear(layer + "self_attn.v_proj", shape.kv_size(), width, shape.qkv_bias);
    AddLinear(layer + "self_attn.o_proj", width, shape.query_size(), shape.qkv_bias,
              kOutputWeights);
    if (const int count = spec.routing.expert_count; count > 0) {
      Add(layer + "self_attn.sinks", {shape.query_head_count}, kEmbedding);
      AddLinear(layer + "mlp.router", count, width, true);
      AddExperts(layer + "mlp.experts.gate_up_proj", {2 * shape.mlp_size, width, count}, kUpScales);
      AddExperts(layer + "mlp.experts.down_proj", {width, shape.mlp_size, count}, kDownScales);
      return;
    }
    if (shape.head_norms) {
      Add(layer + "self_attn.q_norm.weight", {shape.head_size}, kEmbedding);
      Add(layer + "self_attn.k_norm.weight", {shape.head_size}, kEmbedding);
    }
    AddLinear(layer + "mlp.gate_proj", shape.mlp_size, width, false);
    AddLinear(layer + "mlp.up_proj", shape.mlp_size, width, false);
    AddLinear(layer + "mlp.down_proj", width, shape.mlp_size, false);
  }

  // Replaces every matrix by one in Q4_K or Q6_K, as a GGUF file would hold it.
  void Quantize() {
    static std::map<std::pair<NumberType, size_t>, std::string> arrays;
    constexpr size_t kSlackBlockCount = 4096;
    all.is_gguf = true;
    size_t index = 0;
    for (auto& [name, tensor] : all.by_name) {
      if (tensor.shape.size() != 2) continue;
      const bool is_finer = name.ends_with("v_proj.weight") || name.ends_with("down_proj.weight") ||
                            name == "lm_head.weight";
      tensor.type = is_finer ? NumberType::kQ6K : NumberType::kQ4K;
      const WeightFormat format = FormatOf(tensor.type);
      const size_t block_count = tensor.shape[0] * tensor.shape[1] / format.block_size;
      std::string& array = arrays[{tensor.type, block_count}];
      std::mt19937_64 random(block_count);
      if (array.empty()) {
        array = RandomBlocks(tensor.type, {}, (block_count + kSlackBlockCount) * format.block_size,
                             0.1f, random);
      }
      tensor.bytes =
          std::string_view(array).substr(index++ * 13 % kSlackBlockCount * format.block_size_bytes,
                                         block_count * format.block_size_bytes);
    }
  }

  StoredTensors all;
};

json::object ConfigOf(Family family) {
  const auto config = [](const char* type, int layer_count, int token_count, int width,
                         int mlp_width, int head_count) {
    return json::object{{"model_type", type},
                        {"num_hidden_layers", layer_count},
                        {"vocab_size", token_count},
                        {"hidden_size", width},
                        {"intermediate_size", mlp_width},
                        {"num_attention_heads", head_count},
                        {"num_key_value_heads", 8},
                        {"max_position_embeddings", 131'072}};
  };
  if (family == Family::kLlama || family == Family::kQuantizedLlama)
    return config("llama", 32, 128'256, 4096, 14'336, 32);
  if (family == Family::kQwen) return config("qwen3", 28, 151'936, 1024, 3072, 16);
  json::object mixed = config("gpt_oss", 24, 201'088, 2880, 2880, 64);
  mixed.insert({{"num_local_experts", 32}, {"num_experts_per_tok", 4}});
  return mixed;
}

// A family ignores the settings that only other families have.
json::object NarrowConfigOf(const std::string& model_type, Scale scale) {
  json::object config = ParseJson(R"({
      "num_hidden_layers": 6, "vocab_size": 2003, "vocab_size_per_layer_input": 2003,
      "max_position_embeddings": 4096, "hidden_size": 512, "num_attention_heads": 8,
      "num_key_value_heads": 2, "intermediate_size": 768, "moe_intermediate_size": 256,
      "shared_intermediate_size": 768, "num_experts": 5, "num_local_experts": 5,
      "num_experts_per_tok": 2, "top_k_experts": 2})")
                            ->as_object();
  const auto add = [&](std::string_view settings) {
    const json::value parsed = ParseJson(settings).value();
    for (const json::key_value_pair& member : MembersOf(parsed))
      config[member.key()] = member.value();
  };
  config["model_type"] = model_type;
  if (scale == Scale::kSmall) {
    add(R"({"vocab_size": 263, "vocab_size_per_layer_input": 263, "hidden_size": 32, "head_dim": 16,
            "global_head_dim": 32, "num_attention_heads": 2, "num_key_value_heads": 1,
            "intermediate_size": 32, "moe_intermediate_size": 32, "shared_intermediate_size": 32,
            "shared_expert_intermediate_size": 32, "block_multiple_of": 32,
            "linear_num_key_heads": 1, "linear_num_value_heads": 2, "linear_key_head_dim": 16,
            "linear_value_head_dim": 16})");
  }
  constexpr auto kOwnSettings = std::to_array<std::pair<std::string_view, std::string_view>>({
      {"gemma", R"({"sliding_window": 40})"},
      {"gemma4", R"({"final_logit_softcapping": 30, "layer_types": ["sliding_attention",
                     "full_attention", "sliding_attention", "sliding_attention",
                     "sliding_attention", "full_attention"]})"},
      {"gemma4_text", R"({"num_kv_shared_layers": 2, "hidden_size_per_layer_input": 32})"},
      {"gemma4_unified", R"({"attention_k_eq_v": true, "enable_moe_block": true})"},
      {"granite", R"({"embedding_multiplier": 12, "residual_multiplier": 0.22, "logits_scaling": 4,
                      "num_local_experts": 0, "position_embedding_type": "rope"})"},
      {"granitemoehybrid", R"({"layer_types": ["attention", "attention", "attention", "attention",
                               "attention", "attention"]})"},
      {"lfm2", R"({"full_attn_idxs": [2, 4]})"},
  });
  for (const auto& [prefix, settings] : kOwnSettings) {
    if (model_type.starts_with(prefix)) add(settings);
  }
  return config;
}

}  // namespace

absl::StatusOr<SyntheticModel> SyntheticModel::Create(Family family, Scale scale,
                                                      std::optional<int> layer_count,
                                                      std::optional<int> token_count) {
  json::object config = ConfigOf(family);
  if (layer_count) config["num_hidden_layers"] = *layer_count;
  if (token_count) config["vocab_size"] = *token_count;
  if (scale == Scale::kSmall) {
    for (const auto& [key, value] : {std::pair("num_hidden_layers", 2),
                                     {"vocab_size", 101},
                                     {"hidden_size", 32},
                                     {"intermediate_size", 32},
                                     {"num_attention_heads", 2},
                                     {"num_key_value_heads", 1},
                                     {"head_dim", 16}}) {
      config[key] = value;
    }
    if (family == Family::kQuantizedLlama) {
      config["hidden_size"] = config["intermediate_size"] = 256;  // One block.
      config["head_dim"] = 128;
    }
    if (family == Family::kGptOss) config["num_local_experts"] = 5;
  }
  ASSIGN_OR_RETURN(const ModelSpec spec, ParseModelSpec(config));
  Tensors tensors;
  tensors.Add("model.embed_tokens.weight", {spec.token_count, spec.hidden_size},
              Values::kEmbedding);
  tensors.Add("lm_head.weight", {spec.token_count, spec.hidden_size});
  tensors.Add("model.norm.weight", {spec.hidden_size}, Values::kEmbedding);
  for (int layer = 0; layer < spec.layer_count(); ++layer) {
    tensors.AddLayer(spec, spec.layers[layer], fmt::format("model.layers.{}.", layer));
  }
  if (family == Family::kQuantizedLlama) tensors.Quantize();
  ASSIGN_OR_RETURN(Checkpoint checkpoint, MakeCheckpoint(spec, tensors.all));
  return Of(std::move(config), std::move(tensors.all.by_name), std::move(checkpoint));
}

absl::StatusOr<SyntheticModel> SyntheticModel::OfModelType(const std::string& model_type,
                                                           Scale scale) {
  json::object config = NarrowConfigOf(model_type, scale);
  ASSIGN_OR_RETURN(const ModelSpec spec, ParseModelSpec(config));
  Tensors made;
  StoredTensors asked;
  asked.make_missing = [&](const std::string& name, const std::vector<int64_t>& shape) {
    const bool is_large = shape.size() != 2 || name.find("embed") != std::string::npos;
    made.Add(name, shape, is_large ? Values::kEmbedding : Values::kWeights);
    return made.all.by_name.at(name);
  };
  // One tensor of a prediction head makes a family that may have one ask for the rest.
  const std::string head_norm = "mtp.norm.weight";
  asked.drafting_by_name[head_norm] = asked.make_missing(head_norm, {spec.hidden_size});
  ASSIGN_OR_RETURN(Checkpoint checkpoint, MakeCheckpoint(spec, std::move(asked)));
  return Of(std::move(config), std::move(made.all.by_name), std::move(checkpoint));
}

absl::StatusOr<SyntheticModel> SyntheticModel::Of(json::object config,
                                                  StoredTensors::ByName tensors,
                                                  Checkpoint checkpoint) {
  std::vector<Vocabulary::Token> tokens(checkpoint.spec.token_count, {"a"});
  tokens.back() = {"end", TokenKind::kEnd};
  SyntheticModel model;
  ASSIGN_OR_RETURN(model.vocabulary_, Vocabulary::Create(tokens));
  model.config_ = std::move(config);
  model.tensors_ = std::move(tensors);
  model.checkpoint_ = std::move(checkpoint);
  return model;
}

}  // namespace lockstep::compute
