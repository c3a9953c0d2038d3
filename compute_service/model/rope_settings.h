// Reads the settings of the rotary embedding from a config.json.

#pragma once

#include "compute_service/checkpoint/config_reader.h"
#include "compute_service/model/model_spec.h"

namespace lockstep::compute {

// Past this, FP32 cannot tell positions apart.
inline constexpr int kMaxContextTokenCount = 1 << 24;

// Whether the family's rope may leave the last part of each head alone.
enum class PartialRope { kRefused, kAllowed };

// Sets the rope of a layer that has its head size. `context_token_count` is the model's
// max_position_embeddings.
void ReadRope(ConfigReader& config, int context_token_count, PartialRope partial, LayerSpec& layer);
// The same from `fields`, one object of rope settings within `config`.
void ReadRopeFields(ConfigReader& config, ConfigReader fields, int context_token_count,
                    PartialRope partial, double default_theta, LayerSpec& layer);

}  // namespace lockstep::compute
