// What draft models and prediction heads must do on every back end.

#pragma once

#include "tests/compute_service/engine/golden.h"

namespace lockstep::compute {

// So cheap that it is always asked.
inline constexpr double kCheapDraftCost = 0.001;

inline TinyModel UselessDraftFor(const Variant& variant) {
  return variant.name.starts_with("Dense") ? TinyModel::Gemma4() : TinyModel();
}

// Returns the engine's counters afterwards.
inline EngineCounters ExpectGoldenDigestsWithDraft(const Variant& variant, const TinyModel& draft,
                                                   EngineOptions options, uint32_t seed) {
  options.precision = variant.precision;
  options.kv_type = variant.kv_type;
  const auto engine = StartWithDraftModel(options, variant.model(), draft);
  ExpectGoldenDigests(*engine, seed, variant.digests);
  return engine->counters();
}

inline void ExpectARandomHeadToChangeNothing(const EngineOptions& options, uint32_t seed) {
  const auto engine = StartEngine(options, TinyModel::Qwen35().WithPredictionHead());
  ExpectGoldenDigests(*engine, seed,
                      options.precision == "auto" ? kQwen35Digests : kQwen35HopperDigests);
  EXPECT_GT(engine->counters().draft_model_token_total, 10);
}

// Replaces a matrix's weights by weight_at(row, column).
inline void SetWeights(TinyModel::Tensor& tensor, absl::FunctionRef<float(int, int)> weight_at) {
  std::vector<float> weights(tensor.bytes.size() / 2);
  const auto width = static_cast<int>(tensor.shape.back());
  for (int i = 0; i < std::ssize(weights); ++i) weights[i] = weight_at(i / width, i % width);
  tensor.bytes = NarrowedTo(NumberType::kBf16, weights);
}

// One attention layer, and a head that repeats that layer and the final norm.
inline TinyModel ModelWithAMirroredHead() {
  const TinyModel whole = TinyModel::Qwen35().WithPredictionHead();
  TinyModel model = whole;
  model.config["num_hidden_layers"] = 1;
  model.config["layer_types"] = json::array{"full_attention"};
  std::erase_if(model.tensors,
                [](const auto& entry) { return entry.first.starts_with("model.layers."); });
  constexpr std::string_view kLayer = "model.layers.1.";
  for (const auto& [name, tensor] : whole.tensors) {
    if (!name.starts_with(kLayer)) continue;
    const std::string own = "layers.0." + name.substr(kLayer.size());
    model.tensors["model." + own] = model.tensors["mtp." + own] = tensor;
  }
  model.tensors["mtp.norm.weight"] = model.tensors["model.norm.weight"];
  for (const char* norm : {"mtp.pre_fc_norm_embedding.weight", "mtp.pre_fc_norm_hidden.weight"})
    SetWeights(model.tensors[norm], [](int, int) { return 0.f; });
  return model;
}

// The tokens that a pass yields on average, for replies of 48 tokens.
inline double TokensPerPass(EngineOptions options, const TinyModel& model,
                            const std::vector<Request>& requests) {
  options.fixed_draft_cost = kCheapDraftCost;
  const auto engine = StartEngine(options, model);
  for (Request request : requests) {
    request.max_token_count = request.min_token_count = 48;
    EXPECT_OK(Submit(*engine, std::move(request))->Wait());
  }
  return 48.0 * static_cast<double>(requests.size()) /
         static_cast<double>(engine->counters().step_total);
}

// Each head is right by construction, if it gets its two inputs and its keys and values.
inline void ExpectAGoodHeadToBeAccepted(const EngineOptions& options) {
  // This one passes on the next token's embedding, whose norm is 1. So it computes what the model
  // does, except that it never sees the first token.
  TinyModel mirror = ModelWithAMirroredHead();
  Random random(1);
  SetWeights(mirror.tensors["model.embed_tokens.weight"],
             [&](int, int) { return random.Between(0, 1) == 0 ? -1.f : 1.f; });
  SetWeights(mirror.tensors["mtp.fc.weight"],
             [](int row, int column) { return row == column ? 1.f : 0.f; });
  const Request sampled = {.prompt = PromptOf(200), .sampling = {.temperature = 1, .seed = 3}};
  EXPECT_GT(TokensPerPass(options, mirror, {sampled, sampled}), 5);

  // This model counts up, and its head adds one to the hidden state.
  TinyModel counter = ModelWithAMirroredHead();
  for (auto& [name, tensor] : counter.tensors) SetWeights(tensor, [](int, int) { return 0.f; });
  const auto shifted_by = [](int shift) {
    return [=](int row, int column) { return row + shift == column ? 1.f : 0.f; };
  };
  SetWeights(counter.tensors["model.embed_tokens.weight"], shifted_by(0));
  SetWeights(counter.tensors["lm_head.weight"], shifted_by(-1));
  SetWeights(counter.tensors["mtp.fc.weight"],
             [&](int row, int column) { return column < 64 ? 0 : shifted_by(63)(row, column); });
  EXPECT_GT(TokensPerPass(options, counter, {{.prompt = {0, 1, 2}}}), 7);
}

}  // namespace lockstep::compute
