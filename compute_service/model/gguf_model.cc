#include "compute_service/model/gguf_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "common/gguf/gguf_file.h"
#include "compute_service/checkpoint/gguf_tensors.h"
#include "compute_service/model/family.h"

namespace lockstep::compute {
namespace {

struct SettingName {
  std::string_view gguf;  // After the architecture and a dot.
  std::string_view config;
  bool is_required = false;
};

constexpr auto kDecoderSettingNames = std::to_array<SettingName>({
    {"block_count", "num_hidden_layers", true},
    {"embedding_length", "hidden_size", true},
    {"context_length", "max_position_embeddings", true},
    {"attention.head_count", "num_attention_heads", true},
    {"attention.layer_norm_rms_epsilon", "rms_norm_eps", true},
    {"attention.head_count_kv", "num_key_value_heads"},
    {"attention.key_length", "head_dim"},
    {"attention.sliding_window", "sliding_window"},
    {"expert_feed_forward_length", "intermediate_size"},
    {"expert_feed_forward_length", "moe_intermediate_size"},
    {"feed_forward_length", "intermediate_size"},
    {"expert_count", "num_experts"},
    {"expert_used_count", "num_experts_per_tok"},
    {"rope.freq_base", "rope_theta"},
});

// yarn_attn_factor is left out, as in llama.cpp: the converter also writes it for a setting that
// transformers ignores.
constexpr auto kRopeSettingNames = std::to_array<SettingName>({
    {"rope.scaling.type", "rope_type"},
    {"rope.scale_linear", "factor"},
    {"rope.scaling.factor", "factor"},
    {"rope.scaling.original_context_length", "original_max_position_embeddings"},
    {"rope.scaling.yarn_beta_fast", "beta_fast"},
    {"rope.scaling.yarn_beta_slow", "beta_slow"},
    {"rope.scaling.yarn_truncate", "truncate"},
});

// Each would change the results in a way that is not implemented.
constexpr std::array kRefusedGgufKeys = {"rope.scaling.yarn_log_multiplier", "attention.scale"};

// transformers' name and GGUF's, without the layer and without ".weight" or ".bias".
constexpr auto kGgufTensorNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"self_attn.q_proj", "attn_q"},
    {"self_attn.k_proj", "attn_k"},
    {"self_attn.v_proj", "attn_v"},
    {"self_attn.o_proj", "attn_output"},
    {"self_attn.q_norm", "attn_q_norm"},
    {"self_attn.k_norm", "attn_k_norm"},
    {"self_attn.sinks", "attn_sinks.weight"},
    {"mlp.gate_proj", "ffn_gate"},
    {"mlp.up_proj", "ffn_up"},
    {"mlp.down_proj", "ffn_down"},
    {"mlp.router", "ffn_gate_inp"},
    {"mlp.gate_exps", "ffn_gate_exps"},
    {"mlp.up_exps", "ffn_up_exps"},
    {"mlp.gate_up_exps", "ffn_gate_up_exps"},
    {"mlp.down_exps", "ffn_down_exps"},
});

std::string GgufTensorName(const GgufDialect& dialect, std::string_view name) {
  constexpr std::string_view kLayers = "model.layers.";
  std::string layer;
  if (name.starts_with(kLayers)) {
    const size_t end = name.find('.', kLayers.size()) + 1;
    layer = fmt::format("blk.{}", name.substr(kLayers.size(), end - kLayers.size()));
    name.remove_prefix(end);
  }
  const bool has_suffix = name.ends_with(".weight") || name.ends_with(".bias");
  std::string_view stem = has_suffix ? name.substr(0, name.rfind('.')) : name;
  const std::string_view suffix = name.substr(stem.size());
  if (stem == "post_attention_layernorm") stem = dialect.mlp_norm_name;
  for (const auto& [theirs, own] : kGgufTensorNames) {
    if (stem == theirs) stem = own;
  }
  return fmt::format("{}{}{}", layer, stem, suffix);
}

absl::StatusOr<ModelFamily> FindGgufFamily(const GgufFile& file) {
  if (file.Value("general.type") == "adapter") {
    return InvalidArgument(
        "this is a LoRA adapter; merge it into its model with llama-export-lora");
  }
  if (file.HasKeyStartingWith("prism.hadamard")) {
    return InvalidArgument(
        "weights that need rotated activations (prism.hadamard) are not supported");
  }
  const json::value name = file.Value("general.architecture");
  std::vector<std::string_view> supported;
  for (const ModelFamily& family : AllFamilies()) {
    if (family.gguf.architecture.empty()) continue;
    if (StringOf(name) == family.gguf.architecture) return family;
    supported.push_back(family.gguf.architecture);
  }
  return InvalidArgument("the architecture {:.80?} is not supported; use a model that is one of {}",
                         StringOf(name), fmt::join(supported, ", "));
}

class GgufModelReader {
 public:
  static absl::StatusOr<GgufModelReader> Open(const std::filesystem::path& path) {
    ASSIGN_OR_RETURN(GgufFile file, GgufFile::Open(path));
    ASSIGN_OR_RETURN(const ModelFamily family, At(path.string(), FindGgufFamily(file)));
    ASSIGN_OR_RETURN(StoredTensors tensors, OpenGgufTensors(path, file));
    return GgufModelReader(std::move(file), family, std::move(tensors));
  }

  absl::StatusOr<ModelSpec> ReadSpec() {
    const std::string path = tensors_.listing.string();
    ASSIGN_OR_RETURN(json::object config, At(path, MakeConfig()));
    ASSIGN_OR_RETURN(ModelSpec spec,
                     At(path + ": the metadata, under the names that a config.json has",
                        ParseModelSpec(std::move(config))));
    for (LayerSpec& layer : spec.layers) {
      layer.qkv_bias = Has("blk.0.attn_q.bias") || Has("blk.0.attn_qkv.bias");
      layer.attention_output_bias = Has("blk.0.attn_output.bias");
      layer.mlp_bias = Has("blk.0.ffn_down.bias");
    }
    RETURN_IF_ERROR(At(path, CheckOtherSettings(spec)));
    RETURN_IF_ERROR(TakeRopeDivisors(spec));
    return spec;
  }

  absl::StatusOr<StoredTensors> TakeTensors(const ModelSpec& spec) {
    for (int index = 0; index < spec.layer_count(); ++index) {
      for (const char* suffix : {"weight", "bias"}) {
        RETURN_IF_ERROR(PrepareProjections(spec.layers[index], index, suffix));
      }
    }
    tensors_.gguf_name_of = std::bind_front(GgufTensorName, family_.gguf);
    return std::move(tensors_);
  }

 private:
  GgufModelReader(GgufFile file, const ModelFamily& family, StoredTensors tensors)
      : file_(std::move(file)), family_(family), tensors_(std::move(tensors)) {}

  std::string Key(std::string_view name) const {
    return fmt::format("{}.{}", family_.gguf.architecture, name);
  }
  bool Has(std::string_view tensor) const { return tensors_.by_name.contains(tensor); }

  absl::Status CopySettings(std::span<const SettingName> names, json::object& config) const {
    for (const SettingName& name : names) {
      json::value value = file_.Value(Key(name.gguf));
      if (value.is_null() && name.is_required)
        return InvalidArgument("{} is missing", Key(name.gguf));
      if (value.is_array()) {
        return InvalidArgument("{} differs by layer, which is not supported", Key(name.gguf));
      }
      if (!value.is_null()) config[name.config] = std::move(value);
    }
    return absl::OkStatus();
  }

  absl::StatusOr<json::object> MakeConfig() const {
    json::object config = ParseJson(family_.gguf.settings).value().as_object();
    RETURN_IF_ERROR(CopySettings(kDecoderSettingNames, config));
    json::value& rope = config["rope_scaling"];
    if (rope.is_null()) rope.emplace_object();
    RETURN_IF_ERROR(CopySettings(kRopeSettingNames, rope.get_object()));
    // As in llama.cpp, a factor of 0 is none, and a factor without a type means linear scaling.
    if (Member(rope, "factor") == 0.0) rope.get_object().erase("factor");
    if (Member(rope, "rope_type").is_null() && !Member(rope, "factor").is_null()) {
      rope.get_object()["rope_type"] = "linear";
    }
    if (const json::value& type = Member(rope, "rope_type"); type.is_null() || type == "none") {
      config.erase("rope_scaling");
    }

    const auto embedding = tensors_.by_name.find("token_embd.weight");
    if (embedding == tensors_.by_name.end()) {
      return InvalidArgument("tensor \"token_embd.weight\" is missing");
    }
    config["model_type"] = family_.model_type;
    config["vocab_size"] = embedding->second.shape[0];
    config["tie_word_embeddings"] = !Has("output.weight");
    return config;
  }

  absl::Status CheckOtherSettings(const ModelSpec& spec) const {
    for (const char* name : kRefusedGgufKeys) {
      if (!file_.Value(Key(name)).is_null())
        return InvalidArgument("{} is not supported", Key(name));
    }
    for (const auto& [name, usual] : {std::pair<const char*, json::value>("attention.causal", true),
                                      {"rope.scaling.attn_factor", 1.0}}) {
      if (const json::value value = file_.Value(Key(name)); !value.is_null() && value != usual) {
        return InvalidArgument("{} is supported only if it is {}", Key(name), WriteJson(usual));
      }
    }
    for (const char* name : {"attention.value_length", "rope.dimension_count"}) {
      const int head_size = spec.layers[0].head_size;
      if (const json::value value = file_.Value(Key(name));
          !value.is_null() && value != head_size) {
        return InvalidArgument("{} must equal the size of a key head, {}", Key(name), head_size);
      }
    }
    if (spec.routing.expert_count == 0 && IntegerOf(file_.Value(Key("expert_count"))) > 0) {
      return InvalidArgument("{} is set, but this architecture is supported only without experts",
                             Key("expert_count"));
    }
    return absl::OkStatus();
  }

  absl::Status TakeRopeDivisors(ModelSpec& spec) {
    const auto node = tensors_.by_name.extract("rope_freqs.weight");
    if (node.empty()) return absl::OkStatus();
    const StoredTensor& tensor = node.mapped();
    const int64_t pair_count = spec.layers[0].head_size / 2;
    if (spec.layers[0].rope.scaling != RopeSpec::Scaling::kNone) {
      return InvalidArgument("{}: it cannot be combined with {}", tensor.place,
                             Key("rope.scaling"));
    }
    std::vector<float> divisors;
    if (tensor.shape == std::vector{pair_count} && FormatOf(tensor.type).is_float) {
      divisors = DecodeWeights(tensor.type, tensor.bytes);
    }
    if (divisors.empty() || !std::ranges::all_of(divisors, [](float each) { return each > 0; })) {
      return InvalidArgument("{}: it must hold {} positive floats", tensor.place, pair_count);
    }
    for (LayerSpec& layer : spec.layers) {
      layer.rope.scaling = RopeSpec::Scaling::kDivisors;
      layer.rope.divisors = divisors;
    }
    return absl::OkStatus();
  }

  // Splits a fused query, key and value projection, and notes the order of the rows.
  absl::Status PrepareProjections(const LayerSpec& layer, int index, std::string_view suffix) {
    const auto name = [&](std::string_view part) {
      return fmt::format("blk.{}.attn_{}.{}", index, part, suffix);
    };
    auto& all = tensors_.by_name;
    if (!Has(name("q")) && Has(name("qkv"))) {
      const StoredTensor fused = all.extract(name("qkv")).mapped();
      const int row_count = layer.query_size() + 2 * layer.kv_size();
      if (fused.shape[0] != row_count) {
        return InvalidArgument("{}: it has {} rows, but the metadata calls for {}", fused.place,
                               fused.shape[0], row_count);
      }
      all[name("q")] = fused.Slice(0, layer.query_size());
      all[name("k")] = fused.Slice(layer.query_size(), layer.kv_size());
      all[name("v")] = fused.Slice(layer.query_size() + layer.kv_size(), layer.kv_size());
    }
    for (const char* part : {"q", "k"}) {
      if (family_.gguf.interleaves_heads && Has(name(part))) {
        all[name(part)].interleaved_head_size = layer.head_size;
      }
    }
    return absl::OkStatus();
  }

  GgufFile file_;
  ModelFamily family_;
  StoredTensors tensors_;
};

}  // namespace

absl::StatusOr<ModelSpec> ReadGgufModelSpec(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(GgufModelReader reader, GgufModelReader::Open(path));
  return reader.ReadSpec();
}

absl::StatusOr<Checkpoint> OpenGgufCheckpoint(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(GgufModelReader reader, GgufModelReader::Open(path));
  ASSIGN_OR_RETURN(const ModelSpec spec, reader.ReadSpec());
  ASSIGN_OR_RETURN(StoredTensors tensors, reader.TakeTensors(spec));
  return MakeCheckpoint(spec, std::move(tensors));
}

}  // namespace lockstep::compute
