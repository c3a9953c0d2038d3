// What Gemma 3 and Gemma 4 share: a scaled embedding, GELU, norms after each block as well as
// before it, capped logits, and runs of window layers that have a rope of their own.

#pragma once

#include "compute_service/model/decoder_settings.h"
#include "compute_service/model/decoder_tensors.h"

namespace lockstep::compute {

// Leaves the ropes to ReadGemmaRope.
ModelSpec ReadGemmaSettings(ConfigReader& config);
// Call it once the layer has its head size.
void ReadGemmaRope(ConfigReader& config, int context_token_count, LayerSpec& layer);

// The attention, and the four norms.
void TakeGemmaAttentionAndNorms(const LayerReader& layer);

void CompleteGemmaConfig(GgufSettings& gguf, json::object& config);
GgufDialect GemmaDialect(std::string_view architecture,
                         void (*complete_config)(GgufSettings& gguf, json::object& config));

}  // namespace lockstep::compute
