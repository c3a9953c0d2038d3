// Small checkpoints with seeded random weights, for tests to use whole or to spoil. Their sizes are
// awkward on purpose.

#pragma once

#include <map>
#include <string>
#include <vector>

#include "common/base/json.h"
#include "tests/support/temporary_folder.h"

namespace lockstep {

struct TinyModel {
  static constexpr int kTokenCount = 263;  // Six more than Vocabulary::OfBytes.
  static constexpr int kContextTokenCount = 512;

  struct Tensor {
    std::string type;
    std::vector<int64_t> shape;
    std::string bytes;
  };

  // A Qwen3.
  TinyModel();
  // With MXFP4 experts, as published, and a window of 40 tokens.
  static TinyModel GptOss();
  // Two layers of Gated DeltaNet around one of attention, with experts and a shared one.
  static TinyModel Qwen35();
  // With a window of 40 tokens, embeddings for each layer, shared keys and values, and a logit cap.
  static TinyModel Gemma4();

  // Gives a Qwen35 a multi-token-prediction head with random weights.
  TinyModel WithPredictionHead() const;

  // Writes config.json and model.safetensors.
  void WriteTo(const TemporaryFolder& folder) const;

  json::object config;
  std::map<std::string, Tensor> tensors;
};

std::string SafetensorsBytes(const std::map<std::string, TinyModel::Tensor>& tensors);

}  // namespace lockstep
