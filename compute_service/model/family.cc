#include "compute_service/model/family.h"

#include <fmt/ranges.h>

#include "common/gguf/gguf_file.h"
#include "compute_service/checkpoint/safetensors.h"
#include "compute_service/model/gguf_model.h"
#include "generated/model_families.h"

namespace lockstep::compute {

#define LOCKSTEP_DECLARE(name) std::vector<ModelFamily> name##Families();
LOCKSTEP_MODEL_FAMILIES(LOCKSTEP_DECLARE)
#undef LOCKSTEP_DECLARE

namespace {

// The settings of the text model, which a multimodal checkpoint keeps apart.
json::value TextConfigOf(const json::value& config) {
  const json::value& text = Member(config, "text_config");
  return text.is_object() ? text : config;
}

absl::StatusOr<ModelFamily> FindFamily(const json::value& config) {
  const std::span<const json::value> names = ItemsOf(Member(config, "architectures"));
  const std::string_view name = names.empty() ? "" : StringOf(names[0]);
  const std::string_view model_type = StringOf(Member(config, "model_type"));
  const json::value text = TextConfigOf(config);
  const bool is_nested = Member(config, "text_config").is_object();
  const std::string_view text_type = StringOf(Member(text, "model_type"));
  for (const ModelFamily& family : AllFamilies()) {
    const bool is_alone = !is_nested && family.model_type == model_type;
    const bool is_within = is_nested && !model_type.empty() &&
                           family.multimodal_type == model_type &&
                           (text_type.empty() || text_type == family.model_type);
    if ((is_alone || is_within) && (name.empty() || name == family.architecture ||
                                    (is_within && name.ends_with("ForConditionalGeneration")))) {
      return family;
    }
  }
  std::string_view obstacle;
  for (const json::key_value_pair& member : MembersOf(text)) {
    const std::string_view key = member.key();
    if (key.starts_with("mamba_") || text_type == "mamba2") obstacle = kMambaLayers;
    if (key == "kv_lora_rank") obstacle = kLatentAttention;
  }
  return UnsupportedArchitecture(name.empty() ? model_type : name, model_type, obstacle);
}

// Leaves out the towers of a multimodal model, sets aside any layers that only draft tokens, and
// finds the names of the rest.
void KeepTextModel(const json::value& config, StoredTensors& tensors) {
  std::string prefix = "model.";
  std::string head = "lm_head.";
  for (const auto& [name, tensor] : tensors.by_name) {
    for (const char* nested : {"model.language_model.", "language_model.model."}) {
      if (name.starts_with(nested)) prefix = nested;
    }
    if (name.starts_with("language_model.lm_head.")) head = "language_model.lm_head.";
  }
  const bool has_towers = Member(config, "text_config").is_object() && prefix != "model.";
  tensors.SetAsideForDrafting(prefix + "mtp.");
  const std::string drafting_prefix = tensors.drafting_by_name.empty() ? "" : prefix;
  tensors.SetAsideForDrafting("mtp.");
  std::erase_if(tensors.by_name, [&](const auto& entry) {
    return has_towers && !entry.first.starts_with(prefix) && !entry.first.starts_with(head);
  });
  tensors.stored_name_of = [prefix, head, drafting_prefix](const std::string& name) {
    if (name.starts_with("mtp.")) return drafting_prefix + name;
    return (name.starts_with("model.") ? prefix : head) + name.substr(name.find('.') + 1);
  };
}

}  // namespace

std::vector<ModelFamily> AllFamilies() {
  std::vector<ModelFamily> families;
#define LOCKSTEP_ADD(name) std::ranges::move(name##Families(), std::back_inserter(families));
  LOCKSTEP_MODEL_FAMILIES(LOCKSTEP_ADD)
#undef LOCKSTEP_ADD
  std::ranges::sort(families, {}, [](const ModelFamily& family) {
    return std::pair(family.list_position, family.architecture);
  });
  return families;
}

absl::Status UnsupportedArchitecture(std::string_view name, std::string_view model_type,
                                     std::string_view obstacle) {
  std::vector<std::string_view> supported;
  for (const ModelFamily& family : AllFamilies()) supported.push_back(family.architecture);
  return InvalidArgument(
      "the architecture \"{}\" (model_type \"{}\") is not supported{}{}; use a model that is one "
      "of {}",
      name, model_type, obstacle.empty() ? "" : " with ", obstacle, fmt::join(supported, ", "));
}

absl::StatusOr<ModelSpec> ParseModelSpec(const json::value& given) {
  ASSIGN_OR_RETURN(const ModelFamily family, FindFamily(given));
  json::value config = TextConfigOf(given);
  if (Member(given, "tie_word_embeddings") == true)
    config.as_object()["tie_word_embeddings"] = true;
  const json::value defaults = ParseJson(family.defaults).value();
  for (const json::key_value_pair& member : MembersOf(defaults)) config.as_object().insert(member);
  RETURN_IF_ERROR(ReadQuantizationConfig(given).status());

  absl::Status status;
  ConfigReader reader(config, status);
  ModelSpec spec = family.read_settings(reader);
  RETURN_IF_ERROR(status);
  spec.architecture = family.architecture;
  if (const size_t count = spec.CacheGroupWindows().size(); count > kMaxCacheGroupCount) {
    return InvalidArgument("the layers have {} different sliding windows; the limit is {}",
                           count - 1, kMaxCacheGroupCount - 1);
  }
  return spec;
}

absl::StatusOr<ModelSpec> ReadModelSpec(const std::filesystem::path& model) {
  if (IsGgufFile(model)) return ReadGgufModelSpec(model);
  const std::filesystem::path path = model / "config.json";
  ASSIGN_OR_RETURN(json::object config, ReadJsonObject(path));
  return At(path.string(), ParseModelSpec(std::move(config)));
}

absl::StatusOr<Checkpoint> OpenCheckpoint(const std::filesystem::path& model) {
  if (IsGgufFile(model)) return OpenGgufCheckpoint(model);
  const std::filesystem::path path = model / "config.json";
  ASSIGN_OR_RETURN(const json::value config, ReadJsonObject(path));
  ASSIGN_OR_RETURN(const ModelSpec spec, At(path.string(), ParseModelSpec(config)));
  ASSIGN_OR_RETURN(StoredTensors tensors, OpenSafetensors(model));
  ASSIGN_OR_RETURN(tensors.quantization, ReadQuantizationConfig(config));
  KeepTextModel(config, tensors);
  return MakeCheckpoint(spec, std::move(tensors));
}

absl::StatusOr<Checkpoint> MakeCheckpoint(const ModelSpec& spec, StoredTensors tensors) {
  const std::vector<ModelFamily> families = AllFamilies();
  const auto family = std::ranges::find(families, spec.architecture, &ModelFamily::architecture);
  if (family == families.end()) {
    return InvalidArgument("the architecture \"{}\" is not supported", spec.architecture);
  }
  Checkpoint checkpoint = {.spec = spec};
  if (family->take_prediction_layer != nullptr && !tensors.drafting_by_name.empty()) {
    checkpoint.prediction_head = ReadPredictionHead({.listing = tensors.listing,
                                                     .by_name = std::move(tensors.drafting_by_name),
                                                     .is_gguf = tensors.is_gguf,
                                                     .stored_name_of = tensors.stored_name_of,
                                                     .quantization = tensors.quantization,
                                                     .make_missing = tensors.make_missing},
                                                    spec, family->take_prediction_layer);
  }
  TensorReader reader(std::move(tensors));
  family->read_tensors(reader, checkpoint);
  ASSIGN_OR_RETURN(checkpoint.totals, reader.Finish());
  return checkpoint;
}

}  // namespace lockstep::compute
