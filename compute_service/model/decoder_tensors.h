// The tensors of Llama's decoder, and the parts from which a family puts its own layers together.
// Names are those of transformers.

#pragma once

#include <string>

#include "compute_service/model/checkpoint.h"

namespace lockstep::compute {

struct AttentionNames {
  std::string_view output = "o_proj";
  std::string_view query_norm = "q_norm";
  std::string_view key_norm = "k_norm";
};

struct MlpNames {
  std::string_view gate = "gate_proj";
  std::string_view up = "up_proj";
  std::string_view down = "down_proj";
};

// Takes the tensors of one layer. All names are given from after the layer's number.
struct LayerReader {
  bool Has(std::string_view name) const { return tensors.Has(prefix + std::string(name)); }
  StoredTensor Take(std::string_view name, const std::vector<int64_t>& shape) const {
    return tensors.Take(prefix + std::string(name), shape);
  }
  // A norm of the residual's width, named without its ".weight".
  StoredTensor TakeNorm(std::string_view name) const {
    return Take(std::string(name) + ".weight", {model.hidden_size});
  }
  StoredLinear TakeLinear(std::vector<TensorReader::Projection> projections, int input_count,
                          bool biased = false) const;

  // The projections, the heads' norms and the sinks.
  void TakeAttention(const AttentionNames& names = {}) const;
  // The norms before the two blocks.
  void TakeLlamaNorms() const;
  // `module` ends in a dot. If `names.up` is empty, the gate's matrix has those rows too.
  void TakeMlp(std::string_view module, const MlpNames& names = {}) const;
  // Sets stored.shared_mlp, as far as every kind has it.
  StoredSharedMlp& TakeSharedMlp(std::string_view module) const;
  // The router, and the experts in a tensor each or in stacks. `module` holds "experts".
  void TakeExperts(std::string_view module, std::string_view router,
                   const MlpNames& names = {}) const;

  const ModelSpec& model;
  const LayerSpec& spec;
  std::string prefix;
  TensorReader& tensors;
  StoredLayer& stored;
};

void TakeLlamaLayer(const LayerReader& layer);

void ReadDecoderTensors(TensorReader& reader, Checkpoint& checkpoint,
                        void (*take_layer)(const LayerReader& layer),
                        const std::string& final_norm = "model.norm");

// Its layer has the settings of the model's last one with full attention.
absl::StatusOr<StoredPredictionHead> ReadPredictionHead(
    StoredTensors tensors, const ModelSpec& model, void (*take_layer)(const LayerReader& layer));

// For ModelFamily::read_tensors.
template <void (*kTakeLayer)(const LayerReader&)>
void ReadTensorsWith(TensorReader& reader, Checkpoint& checkpoint) {
  ReadDecoderTensors(reader, checkpoint, kTakeLayer);
}

}  // namespace lockstep::compute
