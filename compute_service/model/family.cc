#include "compute_service/model/family.h"

#include <fmt/ranges.h>

#include "common/gguf/gguf_file.h"
#include "compute_service/checkpoint/safetensors.h"
#include "compute_service/model/gguf_model.h"
#include "generated/model_families.h"

namespace lockstep::compute {

#define LOCKSTEP_DECLARE(name) ModelFamily name##Family();
LOCKSTEP_MODEL_FAMILIES(LOCKSTEP_DECLARE)
#undef LOCKSTEP_DECLARE

namespace {

absl::StatusOr<ModelFamily> FindFamily(const json::value& config) {
  const std::span<const json::value> names = ItemsOf(Member(config, "architectures"));
  const std::string_view name = names.empty() ? "" : StringOf(names[0]);
  const std::string_view model_type = StringOf(Member(config, "model_type"));
  std::vector<std::string_view> supported;
  for (const ModelFamily& family : AllFamilies()) {
    if (family.model_type == model_type && (name.empty() || family.architecture == name))
      return family;
    supported.push_back(family.architecture);
  }
  return InvalidArgument(
      "the architecture \"{}\" (model_type \"{}\") is not supported; use a model that is one of {}",
      name.empty() ? model_type : name, model_type, fmt::join(supported, ", "));
}

}  // namespace

std::vector<ModelFamily> AllFamilies() {
#define LOCKSTEP_CALL(name) name##Family(),
  std::vector<ModelFamily> families = {LOCKSTEP_MODEL_FAMILIES(LOCKSTEP_CALL)};
#undef LOCKSTEP_CALL
  std::ranges::sort(families, {}, &ModelFamily::list_position);
  return families;
}

absl::StatusOr<ModelSpec> ParseModelSpec(const json::value& given) {
  ASSIGN_OR_RETURN(const ModelFamily family, FindFamily(given));
  json::value config = given;
  const json::value defaults = ParseJson(family.defaults).value();
  for (const json::key_value_pair& member : MembersOf(defaults)) config.as_object().insert(member);
  RETURN_IF_ERROR(ReadQuantizationConfig(config).status());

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
  return MakeCheckpoint(spec, std::move(tensors));
}

absl::StatusOr<Checkpoint> MakeCheckpoint(const ModelSpec& spec, StoredTensors tensors) {
  const std::vector<ModelFamily> families = AllFamilies();
  const auto family = std::ranges::find(families, spec.architecture, &ModelFamily::architecture);
  if (family == families.end()) {
    return InvalidArgument("the architecture \"{}\" is not supported", spec.architecture);
  }
  Checkpoint checkpoint = {.spec = spec};
  TensorReader reader(std::move(tensors));
  family->read_tensors(reader, checkpoint);
  ASSIGN_OR_RETURN(checkpoint.totals, reader.Finish());
  return checkpoint;
}

}  // namespace lockstep::compute
