// Phi-3 and Phi-4: Llama with fused projections. The rope may cover only a part of each head, and
// the long-context models use LongRoPE.

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {
namespace {

constexpr std::string_view kPhi3Defaults = R"({
  "rms_norm_eps": 1e-5, "sliding_window": null, "original_max_position_embeddings": 4096})";

ModelSpec ReadPhi3Settings(ConfigReader& config) {
  ModelSpec spec =
      ReadDecoderSettings(config, {.context_token_count = 4096, .rope = PartialRope::kAllowed});
  if (spec.layers[0].rope.scaling == RopeSpec::Scaling::kYarn)
    config.Refuse("rope_scaling", "default or longrope");
  ReadSlidingWindows(config, [](int) { return true; }, spec);
  return spec;
}

void TakePhi3Layer(const LayerReader& layer) {
  layer.TakeLlamaNorms();
  layer.TakeAttention();
  layer.TakeMlp("mlp.", {.gate = "gate_up_proj", .up = ""});
}

void CompletePhi3Config(GgufSettings& gguf, json::object& config) {
  gguf.CopyRotaryShare(config);
  if (config["sliding_window"] == 0) config["sliding_window"] = nullptr;
  config["original_max_position_embeddings"] = gguf["rope.scaling.original_context_length"];
  if (!gguf.HasTensor("rope_factors_long.weight")) return;
  config["rope_scaling"] = {{"rope_type", "longrope"},
                            {"attention_factor", gguf["rope.scaling.attn_factor"]},
                            {"long_factor", gguf.TakeNumbers("rope_factors_long.weight")},
                            {"short_factor", gguf.TakeNumbers("rope_factors_short.weight")}};
}

}  // namespace

std::vector<ModelFamily> Phi3Families() {
  return {{.model_type = "phi3",
           .architecture = "Phi3ForCausalLM",
           .defaults = kPhi3Defaults,
           .read_settings = ReadPhi3Settings,
           .read_tensors = ReadTensorsWith<TakePhi3Layer>,
           .gguf = {.architecture = "phi3",
                    .tensor_names = {{"mlp.gate_up_proj", "ffn_up"}},
                    .complete_config = CompletePhi3Config}}};
}

}  // namespace lockstep::compute
