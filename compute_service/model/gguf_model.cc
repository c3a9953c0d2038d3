#include "compute_service/model/gguf_model.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

#include "common/gguf/gguf_file.h"
#include "compute_service/checkpoint/gguf_tensors.h"
#include "compute_service/model/family.h"

namespace lockstep::compute {
namespace {

// transformers' name and GGUF's, without the layer and without ".weight" or ".bias".
constexpr auto kGgufTensorNames = std::to_array<std::pair<std::string_view, std::string_view>>({
    {"model.embed_tokens", "token_embd"},
    {"model.norm", "output_norm"},
    {"lm_head", "output"},
    {"input_layernorm", "attn_norm"},
    {"post_attention_layernorm", "ffn_norm"},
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
    {"mtp.fc", "nextn.eh_proj"},
    {"mtp.pre_fc_norm_embedding", "nextn.enorm"},
    {"mtp.pre_fc_norm_hidden", "nextn.hnorm"},
    {"mtp.norm", "nextn.shared_head_norm"},
    {"mtp.embed_tokens", "nextn.embed_tokens"},
    {"mtp.shared_head_head", "nextn.shared_head_head"},
});

// A prediction head is the block after the model's last.
std::string GgufTensorName(const GgufDialect& dialect, int layer_count, std::string_view name) {
  constexpr std::string_view kLayers = "model.layers.";
  constexpr std::string_view kPredictionLayer = "mtp.layers.0.";
  std::string layer;
  if (name.starts_with("mtp.")) {
    layer = fmt::format("blk.{}.", layer_count);
    if (name.starts_with(kPredictionLayer)) name.remove_prefix(kPredictionLayer.size());
  } else if (name.starts_with(kLayers)) {
    const size_t end = name.find('.', kLayers.size()) + 1;
    layer = fmt::format("blk.{}", name.substr(kLayers.size(), end - kLayers.size()));
    name.remove_prefix(end);
  }
  const bool has_suffix = name.ends_with(".weight") || name.ends_with(".bias");
  std::string_view stem = has_suffix ? name.substr(0, name.rfind('.')) : name;
  const std::string_view suffix = name.substr(stem.size());
  const auto common =
      std::ranges::find(kGgufTensorNames, stem, [](auto each) { return each.first; });
  if (const auto own = dialect.tensor_names.find(stem); own != dialect.tensor_names.end()) {
    stem = own->second;
  } else if (common != kGgufTensorNames.end()) {
    stem = common->second;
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
  const auto setting = [&](std::string_view key) {
    return file.Value(fmt::format("{}.{}", StringOf(name), key));
  };
  std::optional<ModelFamily> found;
  std::vector<std::string_view> supported;
  for (const ModelFamily& family : AllFamilies()) {
    if (family.gguf.architecture.empty()) continue;
    if (!family.gguf.needs_experts) supported.push_back(family.gguf.architecture);
    if (StringOf(name) != family.gguf.architecture) continue;
    if (family.gguf.needs_experts ? IntegerOf(setting("expert_count")) > 0 : !found) found = family;
  }
  if (found) return *found;
  const std::string_view obstacle =
      !setting("attention.kv_lora_rank").is_null() ? kLatentAttention
      : StringOf(name).starts_with("qwen") || setting("ssm.group_count").is_null() ? ""
                                                                                   : kMambaLayers;
  return InvalidArgument(
      "the architecture {:.80?} is not supported{}{}; use a model that is one of {}",
      StringOf(name), obstacle.empty() ? "" : " with ", obstacle, fmt::join(supported, ", "));
}

// Splits a fused query, key and value projection, and notes the order of the rows.
absl::Status PrepareProjections(const GgufDialect& dialect, const LayerSpec& layer, int index,
                                std::string_view suffix, StoredTensors::ByName& all) {
  const auto name = [&](std::string_view part) {
    return fmt::format("blk.{}.attn_{}.{}", index, part, suffix);
  };
  if (!all.contains(name("q")) && all.contains(name("qkv"))) {
    const StoredTensor fused = all.extract(name("qkv")).mapped();
    const int query_size = layer.query_size() * (layer.output_gate ? 2 : 1);
    if (const int row_count = query_size + 2 * layer.kv_size(); fused.shape[0] != row_count) {
      return InvalidArgument("{}: it has {} rows, but the metadata calls for {}", fused.place,
                             fused.shape[0], row_count);
    }
    all[name("q")] = fused.Slice(0, query_size);
    all[name("k")] = fused.Slice(query_size, layer.kv_size());
    all[name("v")] = fused.Slice(query_size + layer.kv_size(), layer.kv_size());
  }
  for (const char* part : {"q", "k"}) {
    if (dialect.interleaves_heads && all.contains(name(part))) {
      all[name(part)].interleaved_head_size = layer.head_size;
    }
  }
  return absl::OkStatus();
}

struct GgufModel {
  GgufDialect dialect;
  ModelSpec spec;
  StoredTensors tensors;
};

absl::StatusOr<GgufModel> OpenGgufModel(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(const GgufFile file, GgufFile::Open(path));
  ASSIGN_OR_RETURN(const ModelFamily family, At(path.string(), FindGgufFamily(file)));
  ASSIGN_OR_RETURN(StoredTensors tensors, OpenGgufTensors(path, file));
  ASSIGN_OR_RETURN(ModelSpec spec, GgufSettings(file, family, tensors).ReadSpec());
  return GgufModel{family.gguf, std::move(spec), std::move(tensors)};
}

}  // namespace

absl::StatusOr<ModelSpec> ReadGgufModelSpec(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(GgufModel model, OpenGgufModel(path));
  return std::move(model.spec);
}

absl::StatusOr<Checkpoint> OpenGgufCheckpoint(const std::filesystem::path& path) {
  ASSIGN_OR_RETURN(GgufModel model, OpenGgufModel(path));
  for (int index = 0; index < model.spec.layer_count(); ++index) {
    const LayerSpec& layer = model.spec.layers[index];
    if (layer.recurrence) continue;
    for (const char* suffix : {"weight", "bias"}) {
      RETURN_IF_ERROR(
          PrepareProjections(model.dialect, layer, index, suffix, model.tensors.by_name));
    }
    // A prediction head has the settings of such a layer. If it does not, reading it fails later.
    PrepareProjections(model.dialect, layer, model.spec.layer_count(), "weight",
                       model.tensors.drafting_by_name)
        .IgnoreError();
  }
  model.tensors.stored_name_of =
      std::bind_front(GgufTensorName, model.dialect, model.spec.layer_count());
  return MakeCheckpoint(model.spec, std::move(model.tensors));
}

}  // namespace lockstep::compute
