// Gemma 3. Its norms multiply by one more than their weights.

#include "compute_service/model/families/gemma.h"

namespace lockstep::compute {
namespace {

// The published configurations leave out whatever has one of these values.
constexpr std::string_view kGemma3Defaults = R"({
  "vocab_size": 262208, "hidden_size": 2304, "intermediate_size": 9216, "num_hidden_layers": 26,
  "num_attention_heads": 8, "num_key_value_heads": 4, "tie_word_embeddings": true})";

ModelSpec ReadGemma3Settings(ConfigReader& config) {
  ModelSpec spec = ReadGemmaSettings(config);
  for (LayerSpec& layer : spec.layers) {
    layer.score_scale = 1 / std::sqrt(config.Positive("query_pre_attn_scalar", 256));
    ReadGemmaRope(config, spec.context_token_count, layer);
  }
  return spec;
}

void TakeGemma3Layer(const LayerReader& layer) {
  TakeGemmaAttentionAndNorms(layer);
  layer.TakeMlp("mlp.");
}

void ReadGemma3Tensors(TensorReader& reader, Checkpoint& checkpoint) {
  ReadDecoderTensors(reader, checkpoint, TakeGemma3Layer);
  checkpoint.norm_offset = reader.is_gguf() ? 0 : 1;
}

// The files do not state the scale of the scores. Only in the 27B model, which llama.cpp too knows
// by its 62 layers, does it not follow from the head size.
void CompleteGemma3Config(GgufSettings& gguf, json::object& config) {
  CompleteGemmaConfig(gguf, config);
  config["query_pre_attn_scalar"] =
      gguf.layer_count() == 62 ? json::value(168) : gguf["attention.key_length"];
}

}  // namespace

std::vector<ModelFamily> Gemma3Families() {
  return {{.model_type = "gemma3_text",
           .architecture = "Gemma3ForCausalLM",
           .multimodal_type = "gemma3",
           .defaults = kGemma3Defaults,
           .read_settings = ReadGemma3Settings,
           .read_tensors = ReadGemma3Tensors,
           .gguf = GemmaDialect("gemma3", CompleteGemma3Config)}};
}

}  // namespace lockstep::compute
