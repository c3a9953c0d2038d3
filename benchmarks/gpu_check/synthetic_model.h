// A checkpoint with random weights that exists in memory alone. Its tensors are overlapping views
// of a few arrays, so that one of 14 GB takes under 3.

#pragma once

#include <memory>
#include <optional>

#include "common/tokens/vocabulary.h"
#include "compute_service/model/family.h"

namespace lockstep::compute {

// The shapes of gpt-oss-20b, Llama 3 8B and Qwen3-0.6B. The last is that Llama in about the mix of
// formats that Q4_K_M is.
enum class Family { kGptOss, kLlama, kQwen, kQuantizedLlama };
// The small one is for the emulator: it keeps a family's structure, and none of its sizes.
enum class Scale { kReal, kSmall };

class SyntheticModel {
 public:
  // A count that is left out is the family's own.
  static absl::StatusOr<SyntheticModel> Create(Family family, Scale scale,
                                               std::optional<int> layer_count = std::nullopt,
                                               std::optional<int> token_count = std::nullopt);

  // Six narrow layers of any supported `model_type`, with every kind of layer that the family has,
  // and a prediction head if it may have one. At the real scale, heads have their published sizes.
  static absl::StatusOr<SyntheticModel> OfModelType(const std::string& model_type, Scale scale);

  const json::object& config() const { return config_; }
  const StoredTensors::ByName& tensors() const { return tensors_; }
  const Checkpoint& checkpoint() const { return checkpoint_; }
  // The last token is the end.
  const std::shared_ptr<const Vocabulary>& vocabulary() const { return vocabulary_; }

 private:
  static absl::StatusOr<SyntheticModel> Of(json::object config, StoredTensors::ByName tensors,
                                           Checkpoint checkpoint);

  json::object config_;
  StoredTensors::ByName tensors_;
  Checkpoint checkpoint_;
  std::shared_ptr<const Vocabulary> vocabulary_;
};

}  // namespace lockstep::compute
