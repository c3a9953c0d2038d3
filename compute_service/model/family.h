// A model family maps a checkpoint's settings and tensor names to layer specs.
//
// To add one, write families/some_name.cc with a function `SomeNameFamilies()`, which returns one
// ModelFamily for each model type. The build lists the files of that folder, so nothing else
// changes. decoder_settings.h and decoder_tensors.h have the parts that most families share.

#pragma once

#include <filesystem>
#include <limits>
#include <map>
#include <string_view>

#include "compute_service/checkpoint/config_reader.h"
#include "compute_service/model/decoder_tensors.h"
#include "compute_service/model/gguf_settings.h"

namespace lockstep::compute {

// How a family differs from the others in GGUF files.
struct GgufDialect {
  // general.architecture. It is empty if the files go by another family's.
  std::string_view architecture;
  bool needs_experts = false;  // Files without experts belong to another family of that name.
  // A JSON object of the settings that the architecture implies, and that no key states.
  std::string_view settings = "{}";
  bool interleaves_heads = false;  // See StoredTensor::interleaved_head_size.
  // GGUF's name for each of transformers' that is not Llama's, without the layer and the suffix.
  std::map<std::string_view, std::string_view> tensor_names;
  // Adds the family's own settings to a config.json that has the common ones.
  void (*complete_config)(GgufSettings& gguf, json::object& config) = nullptr;
};

struct ModelFamily {
  // As config.json has them.
  std::string_view model_type;
  std::string_view architecture;
  // The type of a model that holds this one as its `text_config`, beside vision or audio towers.
  std::string_view multimodal_type;
  // Orders the list of supported architectures that an error shows.
  int list_position = std::numeric_limits<int>::max();
  // A JSON object of the settings that transformers assumes where config.json lacks the key.
  std::string_view defaults = "{}";
  // A setting that would change the results, and that is not implemented, must be refused by name.
  ModelSpec (*read_settings)(ConfigReader& config);
  // Fills in the tensors of `checkpoint`, whose spec is set.
  void (*read_tensors)(TensorReader& reader, Checkpoint& checkpoint);
  // Takes the layer of a multi-token-prediction head, if the family may have one.
  void (*take_prediction_layer)(const LayerReader& layer) = nullptr;
  GgufDialect gguf;
};

std::vector<ModelFamily> AllFamilies();

// Kinds of layer that no family has.
inline constexpr std::string_view kMambaLayers = "Mamba-2 layers";
inline constexpr std::string_view kLatentAttention = "latent attention";

// The error lists the supported architectures. `obstacle` says what the model has, if that is
// known.
absl::Status UnsupportedArchitecture(std::string_view name, std::string_view model_type,
                                     std::string_view obstacle);

// Reads a config.json, as published or as transformers 5 saves it.
absl::StatusOr<ModelSpec> ParseModelSpec(const json::value& given);
// The same from a model's folder or GGUF file. An error names the file.
absl::StatusOr<ModelSpec> ReadModelSpec(const std::filesystem::path& model);

// An error names the file, and the tensor or field.
absl::StatusOr<Checkpoint> OpenCheckpoint(const std::filesystem::path& model);
// The same from tensors that are in memory.
absl::StatusOr<Checkpoint> MakeCheckpoint(const ModelSpec& spec, StoredTensors tensors);

}  // namespace lockstep::compute
